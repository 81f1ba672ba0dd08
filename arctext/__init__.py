"""One canonical text for a neural network."""

from arctext.errors import ArcTextError

__all__ = ["ArcTextError"]

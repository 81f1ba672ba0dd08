"""Aligns two graphs, and says how they differ."""

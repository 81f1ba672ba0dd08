"""Finds a network's stages and repeated blocks."""

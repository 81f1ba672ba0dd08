"""Writes the Python source of a torch module from a graph."""

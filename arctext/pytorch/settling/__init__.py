"""Passes over a newly recorded graph, for what shows only in the whole of it."""

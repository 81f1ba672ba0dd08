"""Runs as much of a Python file as its model needs, and knows what the lines left out may have changed."""

"""Checks that a text holds at every batch size."""

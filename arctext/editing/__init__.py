"""Edits, each of which gives another valid network."""

"""Carries weights between two implementations of a network, and finds where two implementations part."""

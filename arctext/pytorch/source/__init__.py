"""Reads the model's own code: where a call comes from, and what a check, a message or a hook does."""

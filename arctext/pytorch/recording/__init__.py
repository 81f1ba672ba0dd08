"""Runs a `forward` on tensors without data, and makes a node of each torch call."""

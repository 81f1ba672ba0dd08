"""Runs a model's `forward` on tensors without data, and records its operations as a graph."""

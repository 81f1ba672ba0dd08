"""Learned values: which tensor fills which slot, checkpoints, and carrying weights into an edited text."""

"""Learned values: which tensor fills which slot, checkpoints, and porting."""

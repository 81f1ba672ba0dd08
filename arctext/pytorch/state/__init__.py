"""A model's modules and tensors, and how they are put back after a run."""

"""Keras files, read from their configuration and HDF5 without Keras."""

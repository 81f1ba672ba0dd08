"""Decides whether two networks compute the same function, by pairing their layers and running what lies between."""

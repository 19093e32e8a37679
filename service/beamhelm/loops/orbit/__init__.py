"""Orbit correction: what is particular to a storage ring."""

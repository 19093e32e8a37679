"""Orbit controllers, and the parts that they share."""

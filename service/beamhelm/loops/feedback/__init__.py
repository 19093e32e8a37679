"""Feedback through a matrix: any readings against any actuators."""

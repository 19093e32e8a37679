"""Trained models of a linac's beam. They run in NumPy."""

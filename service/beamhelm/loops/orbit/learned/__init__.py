"""The trained orbit controllers and plant. They run in NumPy."""

"""Checks every input and every step. Only `guard.Guard` can approve a write."""

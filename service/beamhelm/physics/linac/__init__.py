"""Linacs on Cheetah. `catalogue`, `source` and `projections` work without it."""

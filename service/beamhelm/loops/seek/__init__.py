"""Extremum seeking on setpoints."""

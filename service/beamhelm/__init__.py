"""Orbit correction and phase-space tracking for particle accelerators, over EPICS."""

"""From configuration to wiring, policies and loops."""

"""EPICS: the clients that reach the machine, and the service's own PVs."""

"""Real parts for tests and benchmarks: an EPICS base IOC, and a running service."""

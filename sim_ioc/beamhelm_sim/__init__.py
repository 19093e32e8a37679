"""A simulated accelerator behind a caproto IOC."""

"""Control logic in plain NumPy: no sockets, files, threads or clock reads."""

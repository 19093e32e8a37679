"""The supervisor, and one worker process per loop."""

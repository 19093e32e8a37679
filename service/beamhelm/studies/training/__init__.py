"""The training loop that torch networks share, and its checkpoints."""

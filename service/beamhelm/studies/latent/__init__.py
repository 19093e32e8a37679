"""Data sets, training and evaluation for latent-space tracking."""

"""Tracks a linac beam by tuning the latent vector of a trained model."""

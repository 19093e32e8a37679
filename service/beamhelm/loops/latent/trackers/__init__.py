"""The methods that fit a model's latent vector to measurements."""

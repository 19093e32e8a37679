"""The stages that train a latent model."""

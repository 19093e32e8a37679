"""The latent-tuning paper's studies. Each writes one figure and its numbers."""

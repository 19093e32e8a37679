"""The latent encoder-decoder: its network, its training and its bundle."""

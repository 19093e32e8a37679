"""The networks, their training loop, and trained bundles as policies and plants."""

"""Offline work: generate, import, train, evaluate and replay."""

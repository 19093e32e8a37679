"""Generating, importing, training and evaluating for the orbit loop."""

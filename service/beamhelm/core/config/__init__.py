"""The configuration file as frozen, validated models. Loads no NumPy, so commands start fast."""

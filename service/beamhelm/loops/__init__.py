"""The built-in kinds of loop, one package each."""

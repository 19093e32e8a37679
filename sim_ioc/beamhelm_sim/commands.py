"""The `sim` and `demo` commands."""

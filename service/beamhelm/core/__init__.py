"""The types, protocols and configuration that every other layer shares."""

"""REST, the event stream, metrics and the dashboard."""

"""The report of a trip: what led up to it, and its likeliest cause."""

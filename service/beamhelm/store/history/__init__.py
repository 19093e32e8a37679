"""What a loop has done over months: its events, and trends of the numbers that it publishes."""

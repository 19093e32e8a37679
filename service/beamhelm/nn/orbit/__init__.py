"""The orbit paper's networks and our own, and the policies and plant made of them."""

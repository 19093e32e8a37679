"""Steps from a response matrix or a cost. They know no units and no kind of loop."""

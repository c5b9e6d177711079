"""Ways for other programs, and for a person in a browser, to reach a detector."""

"""Training the evidence head and So-Fake-R1."""

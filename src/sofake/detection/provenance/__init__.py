"""What a file says about its own origin. None of it needs torch or the network."""

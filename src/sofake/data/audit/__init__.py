"""Finding shortcuts, leaks and duplicates in a dataset."""

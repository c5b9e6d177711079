"""Running a detector over a dataset, and reporting what came of it."""

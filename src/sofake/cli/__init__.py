"""Parsing arguments and printing, nothing else."""

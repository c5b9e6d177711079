"""Scoring a file of predictions that were made elsewhere."""

"""Scoring. It needs NumPy and Pillow alone, apart from the optional text embedder."""

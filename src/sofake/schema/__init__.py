"""What crosses layers: labels, rows, answers and verdicts."""

"""The evidence head."""

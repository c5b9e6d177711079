"""The scores of a rationale."""

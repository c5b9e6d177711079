"""The copies that are published: without image metadata, credentials or local paths."""

"""Detectors: anything that turns pixels into a verdict."""

"""The stages that make forgeries, so that detectors can learn to find them."""

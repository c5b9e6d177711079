"""What is published to the Hub, and how it gets there."""

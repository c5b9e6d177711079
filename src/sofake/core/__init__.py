"""The vocabulary that every other layer shares. No torch."""

"""SFT and GRPO of So-Fake-R1."""

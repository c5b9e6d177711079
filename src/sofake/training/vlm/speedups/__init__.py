"""All that reaches inside TRL, transformers or peft."""

"""Networks and clients: the evidence head, vision-language models, grounding, SAM 2 and paid services."""

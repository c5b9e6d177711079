"""Vision-language models, grounding, SAM 2, the evidence head and the detectors made of them."""

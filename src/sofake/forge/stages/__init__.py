"""The paper's pipeline: describe, mask, draft, blend, check, explain."""

"""A typed record for everything that sofake stores, and the one rule for whether a step is finished."""

"""What a workspace calls its parts. Each folder's name is also that of its repository on the Hub."""

DATASET = "sofake"
HEAD = "sofake-evidence"
POLICY = "sofake-r1"

DEFAULT_PANEL = "default"
PROVENANCE = "provenance"
"""The two panels that need no file."""

SCORES_FILE = "scores.json"
"""In a model's folder: the results that its card shows."""
PREVIEW_FILE = "examples.jpg"
"""In a config's folder: the picture that the dataset's card shows."""

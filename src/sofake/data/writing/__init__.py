"""From rows to a config of the workspace."""

"""Detection by a panel: sources give evidence, fusion decides, and the explanation only reports."""

"""Cards, bundles and upload."""

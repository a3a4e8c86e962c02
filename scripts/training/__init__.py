"""Builds and measures the classifier. `scripts/train` is the way in."""

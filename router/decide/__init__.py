"""The status and the decision, with no network."""

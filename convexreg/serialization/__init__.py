"""Model files: a Fit with all that prediction needs, and no code."""

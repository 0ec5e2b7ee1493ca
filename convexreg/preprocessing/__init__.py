"""Feature steps."""

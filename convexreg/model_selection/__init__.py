"""Choosing among models by validation."""

"""Losses of a target and a score."""

"""Penalties and constraints on the weights."""

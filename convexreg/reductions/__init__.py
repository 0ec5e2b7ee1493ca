"""Transformations of a problem, each with the inverse for its solution."""

"""Convex terms in conic form."""

"""The planner and the loop that solves and certifies problems."""

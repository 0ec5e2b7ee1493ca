"""Seeded ill-conditioned problems, and checks of convexreg's solutions that share no code with it."""

"""The solvers, one package per method. `base` states their contract, and `registry` finds them by name."""

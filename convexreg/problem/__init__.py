"""From what the user passes to the checked float64 problem that solvers and the certificate read."""

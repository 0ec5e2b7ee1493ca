"""The design matrix and the kernel matrix as linear operators, whatever their storage."""

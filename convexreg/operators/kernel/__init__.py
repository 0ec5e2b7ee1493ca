"""Kernel values, computed a tile at a time, for training, the certificate and prediction alike."""

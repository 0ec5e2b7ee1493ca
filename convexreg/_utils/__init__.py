"""Utilities that know nothing of models: arrays, threads, compilation, validation and files."""

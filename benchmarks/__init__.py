"""Ours and the peers side by side. Run `make bench DATA=directory`, or `python -m benchmarks --help`."""

"""Table files: parsing, inference of column kinds, and encoding as a matrix."""

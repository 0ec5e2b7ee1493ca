"""Dense matrix factorizations."""

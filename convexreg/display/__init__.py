"""Results as HTML: the blocks that a page consists of, and their rendering."""

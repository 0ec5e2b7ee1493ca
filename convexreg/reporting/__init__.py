"""Reports: the HTML of results, with figures, in one file."""

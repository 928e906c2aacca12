"""A network rewritten as tables of bins."""

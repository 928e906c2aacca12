"""A model of the row, which infers the cells that are missing or wrong."""

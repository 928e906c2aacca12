"""Functions that look inside a fitted model."""

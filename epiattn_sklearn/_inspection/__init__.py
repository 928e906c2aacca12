"""Functions that examine a fitted model, bare or wrapped."""

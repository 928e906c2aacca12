"""Read sequences, from arrays or from long tables of readings."""

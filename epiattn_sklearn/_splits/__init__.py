"""Which rows train, and which are set aside."""

"""Decision rules on plain arrays."""

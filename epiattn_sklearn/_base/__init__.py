"""What all parts use: checks, messages, files, splits and small statistics."""

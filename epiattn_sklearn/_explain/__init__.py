"""What a fitted model says of its columns, and tests of whether that holds."""

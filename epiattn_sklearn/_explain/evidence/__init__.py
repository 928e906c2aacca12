"""Held-out tests of which columns matter, and of which change another's effect."""

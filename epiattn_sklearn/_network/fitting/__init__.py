"""The stages of a fit, and the functions that run them in order."""

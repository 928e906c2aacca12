"""Benchmarks of accuracy, relevance and speed; README.md says how to run them."""

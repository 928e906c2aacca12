"""Measure a model's predictions against held-out outcomes."""

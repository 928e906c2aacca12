"""Attribute a fitted model's predictions to its columns."""

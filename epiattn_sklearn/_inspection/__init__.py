"""Test whether a model's explanations hold."""

"""Fitted models: a network with its encoding. They take and give plain arrays."""

"""Read what comes beside X with one value a row: y, weights and groups."""

from .vectors import (
    encode_labels,
    learn_classes,
    read_groups,
    read_labels,
    read_weights,
)

__all__ = [
    "encode_labels",
    "learn_classes",
    "read_groups",
    "read_labels",
    "read_weights",
]

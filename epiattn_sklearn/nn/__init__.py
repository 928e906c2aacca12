"""The attention layers, as torch modules for any network."""

from ._attention import EpiAttention, SelfEpiAttention
from ._gate import GaussianGate
from ._spatial import SpatialAttention

__all__ = ["EpiAttention", "GaussianGate", "SelfEpiAttention", "SpatialAttention"]

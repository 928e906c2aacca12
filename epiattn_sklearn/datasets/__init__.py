"""Public data sets, and synthetic tasks whose relevant features are known."""

from ._bank_marketing import fetch_bank_marketing
from ._physionet import fetch_physionet2012
from ._synthetic import make_context_switch, make_syn

__all__ = [
    "fetch_bank_marketing",
    "fetch_physionet2012",
    "make_context_switch",
    "make_syn",
]

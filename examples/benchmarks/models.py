"""Our classifiers and their peers as named factories."""

from typing import Any

from sklearn.base import BaseEstimator

from .common import Factory
from .peers import PEERS

KINDS = ("row", "context")
CLASSES = {
    "self": "SelfEpiAttentionClassifier",
    "uncertainty": "UncertaintyAttentionClassifier",
    "epi": "EpiAttentionClassifier",
}


def ours(kind: str, **parameters: Any) -> Factory:
    """Return a seeded factory of "self", "uncertainty" or "epi"."""

    def make() -> BaseEstimator:
        import epiattn_sklearn

        return getattr(epiattn_sklearn, CLASSES[kind])(
            **{"random_state": 0} | parameters
        )

    return make


def needs_context(model: BaseEstimator) -> bool:
    """Tell whether `model` is Epi, which is scored on tables with both column kinds."""
    return any(base.__name__ == CLASSES["epi"] for base in type(model).__mro__)


OURS = {kind: ours(kind) for kind in CLASSES} | {
    f"{kind}_paper": ours(kind, architecture="paper") for kind in CLASSES
}
MODELS = OURS | PEERS

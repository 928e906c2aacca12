"""The versioned state that pickles and saved files share.

A pickle also names the module of its class, so an estimator that moves must stay
importable from its old place.
"""

import inspect
from typing import Any

#: Raise this when a state changes shape, and add a step to `upgrade`.
FORMAT_VERSION = 1


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    """Mark a state with the current format."""
    return {**state, "_format_version": FORMAT_VERSION}


def upgrade(state: dict[str, Any], cls: type) -> dict[str, Any]:
    """Bring a stamped state up to the current format, and remove the stamp."""
    state = dict(state)
    version = state.pop("_format_version", None)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version!r}, and this release of "
            f"epiattn_sklearn reads formats up to {FORMAT_VERSION}. Upgrade "
            "epiattn-sklearn to open it."
        )
    # A newer argument takes its default. If that changes behaviour, add a step here.
    arguments = inspect.signature(cls).parameters.values()
    return {a.name: a.default for a in arguments if a.default is not a.empty} | state

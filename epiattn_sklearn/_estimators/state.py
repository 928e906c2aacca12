"""The versioned state that pickles and saved files share."""

from typing import Any

#: Raise this when a state changes shape, and add a step to `upgrade`.
FORMAT_VERSION = 1


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    """Mark a state with the current format."""
    return {**state, "_format_version": FORMAT_VERSION}


def upgrade(state: dict[str, Any]) -> dict[str, Any]:
    """Bring a stamped state up to the current format, and remove the stamp."""
    state = dict(state)
    version = state.pop("_format_version", None)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"This model was saved in format {version!r}, and this release of "
            f"epiattn_sklearn reads formats up to {FORMAT_VERSION}. Upgrade "
            "epiattn-sklearn to open it."
        )
    return state

"""The versioned state that pickles and saved files share.

A pickle also names the module of its class, so an estimator must stay
in its old place.
"""

import inspect
import sys
from importlib import import_module
from typing import Any

import numpy as np

#: Raise this when a state changes shape, and add a step to `upgrade`.
FORMAT_VERSION = 3

#: The modules that released pickles name, and where their classes are now.
_MOVED = {
    "_explanation": "_estimators.explanation",
    "_sequence_explanation": "_estimators.sequence_explanation",
    "_inspection.comparison": "_explain.comparison",
    "_inspection.evidence.bases": "_explain.evidence.bases",
    "_inspection.evidence.fold": "_explain.evidence.fold",
    "_inspection.evidence.result": "_explain.evidence.result",
    "_inspection.faithfulness": "_explain.faithfulness",
    "_models.covariance": "_network.models.covariance",
    "_models.support": "_data.support",
    "_models.table": "_network.models.table",
    "_networks.curves": "_network.modules.curves",
    "_networks.grid": "_data.grid",
    "_networks.recipe": "_network.modules.recipe",
    "_networks.table": "_network.modules.table",
    "_objectives.classes": "_glm.objectives.classes",
    "_objectives.quantities": "_glm.objectives.quantities",
    "_tables.columns": "_data.tables.columns",
    "_tables.roles": "_data.tables.roles",
    "_tables.schema": "_data.tables.schema",
}


def register_old_paths(package: str) -> None:
    """Let pickle find the classes that have moved."""
    for old, new in _MOVED.items():
        sys.modules[f"{package}.{old}"] = import_module(f"{package}.{new}")


def stamp(state: dict[str, Any]) -> dict[str, Any]:
    """Mark a state with the current format."""
    return {**state, "_format_version": FORMAT_VERSION}


def upgrade(state: dict[str, Any], cls: type) -> dict[str, Any]:
    """Bring a stamped state up to the current format, and remove the stamp."""
    state = dict(state)
    version = state.pop("_format_version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"This model was saved in format {version!r}, and this release of "
            f"epiattn_sklearn reads formats up to {FORMAT_VERSION}. Upgrade "
            "epiattn-sklearn to open it."
        )
    if version == 1 and "_model" in state:
        state["_model"] = _from_format_1(state["_model"])
    if version <= 2:
        if "recipe" in state.get("_model", ()):
            state["_model"] = _from_format_2(state["_model"])
        if spread := state.get("_spread"):
            state["_spread"] = {**spread, "model": _from_format_2(spread["model"])}
    # A newer argument takes its default. If that changes behaviour, add a step here.
    arguments = inspect.signature(cls).parameters.values()
    return {a.name: a.default for a in arguments if a.default is not a.empty} | state


def _from_format_2(model: dict[str, Any]) -> dict[str, Any]:
    """Rename a table network's settings. It goes on without a pilot."""
    names = {"ajar": "min_penalized_gate", "forgiveness": "likelihood_floor"}
    recipe = {names.get(name, name): v for name, v in model["recipe"].items()}
    roles = model["roles"]
    additive = np.ones(len(roles["directions"]), dtype=np.float32)
    additive[[roles["features"][place] for place in recipe.pop("proven", ())]] = 0
    weights = {**model["weights"], "additive": additive}
    return {**model, "recipe": recipe, "weights": weights}


def _from_format_1(model: dict[str, Any]) -> dict[str, Any]:
    """Keep a model's outputs: its bare gates as relevance, and its rule for novelty."""
    model = {**model, "support": None}
    if "recipe" in model:
        model["recipe"] = {**model["recipe"], "common_scale": False}
    if "design" in model:
        design = {k: v for k, v in model["design"].items() if k != "training_draws"}
        model["design"] = {**design, "overview": False}
    return model

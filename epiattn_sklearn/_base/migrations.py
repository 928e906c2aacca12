"""All that knows of earlier formats: it turns what they stored into today's state.

To start a format, raise `FORMAT_VERSION` and make the last of `_STEPS` give the new
state. A step stores the values under which an old model behaves as it did, so that no
other module asks for its age. Steps read plain values, and never today's classes.
"""

import inspect
import sys
from collections.abc import Iterator
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

FORMAT_VERSION = 4

State = dict[str, Any]

#: Released modules in which a pickle can find only names that the package exports.
_EXPORTED = (
    "_attribution.context",
    "_attribution.groups",
    "_attribution.methods",
    "_attribution.reasons",
    "_attribution.shapley",
    "_drift.report",
    "_explanation",
    "_inspection.comparison",
    "_inspection.evidence.pooling",
    "_inspection.evidence.result",
    "_inspection.faithfulness",
    "_inspection.stability",
    "_intervals.contrast",
    "_intervals.estimates",
    "_onnx.export",
    "_persistence",
    "_scorecard.sql",
    "_sequence_explanation",
)
#: The private names that released pickles name, and where they are now.
_MOVED = {
    "_explanation.shap_format._Moment": "_estimators.shap_format._Moment",
    "_inspection.evidence.bases.Basis": "_explain.evidence.fold.Points",
    "_inspection.evidence.fold.Amendment": "_explain.evidence.fold.Amendment",
    "_inspection.evidence.fold.Claim": "_explain.evidence.fold.Claim",
    "_inspection.evidence.fold.Fold": "_explain.evidence.fold.Fold",
    "_models.covariance.Covariance": "_network.models.covariance.Covariance",
    "_models.hazards.HazardModel": "_network.models.hazards.HazardModel",
    "_models.support.Support": "_data.support.Support",
    "_models.table.TableModel": "_network.models.table.TableModel",
    "_networks.curves.Basis": "_network.modules.curves.SlotStatistics",
    "_networks.curves.Curves": "_network.modules.curves.Curves",
    "_networks.gates.PilotGate": "_network.modules.gates.PilotGate",
    "_networks.grid.Grid": "_data.grid.Grid",
    "_networks.recipe.Recipe": "_network.modules.recipe.Recipe",
    "_networks.table.TableNetwork": "_network.modules.table.TableNetwork",
    "_networks.table.Tables": "_network.modules.table.Tables",
    "_objectives.classes.Classes": "_glm.objectives.Classes",
    "_objectives.hazards.Hazards": "_glm.objectives.Hazards",
    "_objectives.periods.Periods": "_glm.objectives.periods.Periods",
    "_objectives.quantities.Quantities": "_glm.objectives.Quantities",
    "_sequences.arrays.labelled": "_data.sequences.labelled",
    "_shap_format._Moment": "_estimators.shap_format._Moment",
    "_tables.columns.Column": "_data.tables.columns.Column",
    "_tables.roles.Roles": "_data.tables.roles.Roles",
    "_tables.schema.Schema": "_data.tables.schema.Schema",
    "_tables.sequences.labelled": "_data.sequences.labelled",
}


def register_old_paths(package: str) -> None:
    """Let pickle find the classes and functions that have moved."""
    modules = sys.modules
    modules[f"{package}._validation.measures"] = modules[f"{package}.metrics"]
    for old in _EXPORTED:
        modules[f"{package}.{old}"] = modules[package]
    for old, new in _MOVED.items():
        path, _, name = f"{package}.{old}".rpartition(".")
        module = modules.setdefault(path, ModuleType(path))
        setattr(module, name, resolve_name(":".join(f"{package}.{new}".rsplit(".", 1))))


def stamp(state: State) -> State:
    """Mark a state with the current format."""
    return {**state, "_format_version": FORMAT_VERSION}


def upgrade(state: State, cls: type) -> State:
    """Bring a stamped state up to the current format, and remove the stamp."""
    state = dict(state)
    version = state.pop("_format_version", None)
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"This model was saved in format {version!r}, and this release of "
            f"epiattn_sklearn reads formats up to {FORMAT_VERSION}. Upgrade "
            "epiattn-sklearn to open it."
        )
    for step in _STEPS[version - 1 :]:
        step(state)
    # A newer argument takes its default. If that changes behaviour, a step sets it.
    arguments = inspect.signature(cls).parameters.values()
    defaults = {a.name: a.default for a in arguments if a.default is not a.empty}
    # The state keeps its order, so that it saves to the same bytes again.
    return state | {name: v for name, v in defaults.items() if name not in state}


def stamp_fold(state: State) -> State:
    """Give a fold of evidence a stamped state, if it was pickled with a live model."""
    if "_format_version" in state:
        return state
    state = dict(state)
    model = state.pop("model")
    network, covariance = model.network, vars(model).get("covariance")
    weight = state.pop("given_weight", None)
    return state | {
        "_format_version": 2 if "ajar" in vars(network.recipe) else 3,
        "_model_type": type(model),
        "_objective": model.objective,
        "_model": {
            "schema": model.schema.to_state(),
            "grid": vars(model.grid),
            "roles": model.roles._asdict(),
            "recipe": vars(network.recipe),
            "n_outputs": network.n_outputs,
            "weights": {name: v.numpy() for name, v in network.state_dict().items()},
            "support": vars(model.support),
            "covariance": covariance and vars(covariance),
        },
        "weight": np.ones(len(state["values"])) if weight is None else weight,
        "amendments": state.get("amendments", ()),
    }


def _models(state: State, key: str) -> Iterator[State]:
    """Put copies of its models in `state`, and yield those that have a `key`.

    Table networks have a "recipe", and the sequence network a "design".
    """
    if key in state.get("_model", ()):
        state["_model"] = dict(state["_model"])
        yield state["_model"]
    if "_spread" in state and key in (model := dict(state["_spread"]["model"])):
        state["_spread"] = {**state["_spread"], "model": model}
        yield model


def _from_format_1(state: State) -> None:
    """Keep the bare gates as relevance, and turn off what format 2 added."""
    for model in _models(state, "grid"):
        model["grid"] = model["grid"] | {"code_columns": np.empty(0, np.int64)}
    for model in _models(state, "recipe"):
        model["support"] = None
        model["recipe"] = model["recipe"] | {
            "ajar": 0.0,
            "common_scale": False,
            "effect_prior": 0.0,
            "proven": (),
            "rare_rows": 0.0,
            "shape_prior": 0.0,
            "tail": None,
        }
    for model in _models(state, "design"):
        model["support"] = None
        model["design"] = model["design"] | {"overview": False}
        del model["design"]["training_draws"]


def _from_format_2(state: State) -> None:
    """Go on without a pilot, offsets, a covariance or focused attention."""
    names = {"ajar": "min_penalized_gate", "forgiveness": "likelihood_floor"}
    for model in _models(state, "grid"):
        model["grid"] = model["grid"] | {"offsets": ()}
    for model in _models(state, "recipe"):
        recipe = {names.get(name, name): v for name, v in model["recipe"].items()}
        roles = model["roles"]
        additive = np.ones(len(roles["directions"]), dtype=np.float32)
        additive[[roles["features"][place] for place in recipe.pop("proven")]] = 0
        model["recipe"] = recipe | {"has_pilot": False, "slope_rate": 1.0}
        model["weights"] = model["weights"] | {"additive": additive}
        model["covariance"] = None
    for model in _models(state, "design"):
        model["design"] = model["design"] | {"focused": False}


def _from_format_3(state: State) -> None:
    """Keep context relevance and cells as given, and fill what format 1 lacks."""
    if "_n_rows_seen" in state:
        state["_withholds_novel"] = False
    if "_cuts" in state:
        # The baseline stays constant on its few pieces, with no jump.
        cuts = state["_cuts"] = dict(state["_cuts"], reach=0.0, has_jumps=False)
        cuts["tied"] = 2 * cuts.pop("lead")
        del cuts["pooled"]
    if "_doubts" in state:
        state["_doubts"] = {k: np.array([v, v]) for k, v in state["_doubts"].items()}
    if errors := state.get("_errors"):
        parts = [errors["aleatoric"], errors["epistemic"]]
        scores = errors["error"] / np.sqrt(sum(parts))
        state["_errors"] = {
            "scores": scores,
            "weight": errors["weight"],
            "variances": np.array([[v, v] for v in (*parts, sum(parts))]),
            "factor": float(np.average(scores**2, weights=errors["weight"])),
            "n_rows": len(scores),
            "n_effective": float(len(scores)),
        }
    for model in _models(state, "tables"):
        model |= {"scale": None, "statistics": None}
        if "edited" in model:
            model["edited"] = model["edited"] | {"scale": None}
    names = {"code_columns": "special_columns"}
    for model in _models(state, "grid"):
        model["grid"] = {names.get(name, name): v for name, v in model["grid"].items()}
    for model in _models(state, "recipe"):
        model["recipe"] = {k: v for k, v in model["recipe"].items() if k != "max_knots"}
        model["recipe"]["row_relevance"] = False
        model["row_model"] = None
        # Nor had a regressor's model of its errors any.
        if model["support"] is None:
            grid, starts = model["grid"], model["grid"]["starts"]
            knots = [run[1:] for run in np.split(grid["knots"], starts)[1:-1]]
            model["support"] = _one_range(knots) | {"n_rows": _training_rows(state)}
    for model in _models(state, "design"):
        if model["support"] is None:
            model["support"] = _one_range([knots for knots, _ in model["scales"]])
        design = model["design"] = dict(model["design"])
        if not design.pop("overview", True) and design["rich"]:
            # With weights of 0, the marks and the overview change nothing.
            members, width = design["n_members"], design["width"]
            embedding = model["weights"]["embedding"]
            design["fresh_gain"] = 1.0
            model["weights"] = model["weights"] | {
                "embedding": np.concatenate([embedding, np.zeros_like(embedding)]),
                "overview_weight": np.zeros((members, width, width), np.float32),
                "overview_bias": np.zeros((members, 1, width), np.float32),
            }


#: From each format to the next.
_STEPS = (_from_format_1, _from_format_2, _from_format_3)


def _one_range(knots: list[np.ndarray]) -> State:
    """Return format 1's rule as a `Support`: each range, and half of it either side."""
    ends = np.array([k[[0, -1]] if len(k) else [np.nan, np.nan] for k in knots])
    low, high = ends[:, :1], ends[:, 1:]
    with np.errstate(over="ignore"):
        reach = high / 2 - low / 2
        return {"low": low - reach, "high": high + reach, "has_empty_rows": True}


def _training_rows(state: State) -> float:
    """Return how many rows the histograms of format 1 are worth, or a lower bound."""
    if state.get("_progress") is None:
        return float(state["_n_rows_seen"])
    # A stream's first chunk was not counted. Each knot and level had a row in it, and
    # there were up to 0.75 knots for each root of its rows.
    grid, mass = state["_model"]["grid"], state["_model"]["weights"]["basis.mass"]
    n_knots = np.diff(grid["starts"])[grid["numeric"]].max(initial=0) - 1
    by_knots = (n_knots / 0.75) ** 2 if n_knots > 8 else 1
    by_share = 1 / float(mass[mass > 0].min())
    return float(min(state["_n_rows_seen"], max(by_knots, by_share)))

"""Get weights, groups and other fit parameters to the model that takes them."""

import inspect
from typing import Any

import numpy as np
from sklearn import clone, get_config
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._data.tables.table import take_rows


def splits_by_group(cv: Any) -> bool:
    """Tell whether `cv` is a splitter that reads `groups`."""
    if not hasattr(cv, "split"):
        return False
    if not hasattr(cv, "get_metadata_routing"):
        return "groups" in inspect.signature(cv.split).parameters
    return bool(get_routing_for_object(cv).consumes("split", ["groups"]))


def seeded_clone(estimator: Any, seed: Any) -> Any:
    """Return a clone in which each unseeded estimator and splitter has this seed."""
    found = clone(estimator)
    for part in found, *found.get_params().values():
        if getattr(part, "__dict__", {}).get("random_state", 0) is None:
            part.random_state = seed
    return found


def _keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword that takes `name` to the model in `estimator`, if any."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        keyword = _keyword(last, name)
        return keyword and f"{step}__{keyword}"
    # A search's `refit` is an argument, and a scorecard's is a method.
    if {"refit", "estimator"} <= vars(estimator).keys():
        if name == "groups":
            # A search keeps `groups` for its splitter.
            return name if splits_by_group(getattr(estimator, "cv", None)) else None
        return _keyword(estimator.estimator, name)
    return name if has_fit_parameter(estimator, name) else None


def route(estimator: Any, sample_weight: Any, groups: Any) -> dict[str, Any]:
    """Return the keywords of `fit` that take any weights and groups to the model."""
    # Weights that nothing takes are an error, which the estimator gets to explain.
    for_weight = _keyword(estimator, "sample_weight") or "sample_weight"
    for_groups = _keyword(estimator, "groups")
    if get_config()["enable_metadata_routing"] and isinstance(
        router := get_routing_for_object(estimator), MetadataRouter
    ):
        for_weight = "sample_weight"
        for_groups = "groups" if router.consumes("fit", ["groups"]) else None
    given = {for_weight: sample_weight, for_groups: groups}
    return {name: value for name, value in given.items() if name and value is not None}


def take_params(
    params: dict[str, Any], n_rows: int, rows: np.ndarray
) -> dict[str, Any]:
    """Cut the fit parameters that have a value for each row down to `rows`."""

    def is_per_row(name: str, value: Any) -> bool:
        # A validation set is not aligned with X, even if it is as long.
        if name.endswith("_val") or isinstance(value, str | dict):
            return False
        if hasattr(value, "shape"):
            return tuple(value.shape[:1]) == (n_rows,)
        return isinstance(value, list | tuple) and len(value) == n_rows

    return {
        name: take_rows(value, rows) if is_per_row(name, value) else value
        for name, value in params.items()
    }

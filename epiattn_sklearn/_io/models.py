"""Save and load a model: which estimators, and what becomes of their arguments."""

import inspect
import os
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_is_fitted

from .._base.arguments import is_integer
from .._base.messages import show, warn
from .._data.tables.cells import plain_value
from .._estimators.base import model_of
from .._estimators.hazard import HazardAtTime
from .._estimators.wrappers import is_search, resolve
from .container import read_file, title, write_file
from .values import Encoder, UnsupportedValueError, decode, tagged

# A file names only these classes and `_estimators`, and never a module.
#: These keep each constructor argument under its own name.
_SPLITTERS = {
    cls.__name__: cls
    for cls in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.KFold,
        model_selection.LeaveOneGroupOut,
        model_selection.LeavePGroupsOut,
        model_selection.PredefinedSplit,
        model_selection.ShuffleSplit,
        model_selection.StratifiedGroupKFold,
        model_selection.StratifiedKFold,
        model_selection.StratifiedShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}
_SPECS = (
    "context_columns",
    "feature_columns",
    "categorical_features",
    "offset_column",
    "unpenalized_columns",
)


def save(model: Any, path: str | os.PathLike[str] | BinaryIO) -> None:
    """Write a fitted model to a safetensors file.

    Column specs are stored as resolved, and callbacks are dropped. The file holds no
    training row, and so no `feature_relevance_`, but it does name every level.

    Parameters
    ----------
    model : estimator
        One of this package's estimators, fitted. A `SelectiveClassifier` must wrap
        one too, which may be frozen or in a search; of a search, the best estimator
        is kept. For a ``Pipeline``, or a whole search, use skops.
    path : str, path-like or binary file object
        Used as given. An older file is replaced only once the new one is complete. A
        file object is written from where it stands, and left open.

    Examples
    --------
    $iris
    >>> from epiattn_sklearn import load, save
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, f"{folder}/iris.safetensors")
    ...     loaded = load(f"{folder}/iris.safetensors")
    >>> bool((loaded.predict_proba(X) == model.predict_proba(X)).all())
    True
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError(
            f"save takes the model first, got the path {model!r}. Call "
            "save(model, path)."
        )
    encoder = ModelEncoder()
    write_file(path, encoder.encode_model(model), encoder.arrays)


def load(path: str | os.PathLike[str] | BinaryIO) -> Any:
    """Open a model that `save` wrote, with this release or an earlier one.

    Parameters
    ----------
    path : str, path-like or binary file object
        The file. Nothing in it is executed or imported. A file object is read from
        where it stands to its end, and left open.

    Returns
    -------
    estimator
        Fitted, and ready to predict on the CPU wherever it was trained.

    Raises
    ------
    ValueError
        If the file is damaged, is not a saved model, or needs a later release.

    Examples
    --------
    >>> from epiattn_sklearn import load
    >>> load("absent.safetensors")
    Traceback (most recent call last):
    FileNotFoundError: [Errno 2] No such file or directory: 'absent.safetensors'
    """
    description, arrays = read_file(path)
    try:
        return decode(description, arrays, _BUILDERS)
    except (LookupError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{title(path)} is intact, but describes a model that this release "
            f"cannot build ({error}). If a later release saved it, upgrade "
            "epiattn-sklearn."
        ) from error


class ModelEncoder(Encoder):
    """Describes estimators and splitters too."""

    def encode_model(self, model: Any, where: str = "model") -> Any:
        """Describe a fitted estimator."""
        if type(model) is FrozenEstimator:
            return tagged("frozen", self.encode_model(model.estimator, where))
        _check_class(model)
        check_is_fitted(model)
        return self._encode_estimator(model, model, where)

    def encode(self, value: Any, where: str) -> Any:
        """Describe `value`, which may be a splitter."""
        name = type(value).__name__
        if _SPLITTERS.get(name) is not type(value):
            return super().encode(value, where)
        names = inspect.signature(type(value)).parameters
        arguments = self.encode({key: getattr(value, key) for key in names}, where)
        return tagged("splitter", {"name": name, "arguments": arguments})

    def _encode_estimator(self, model: Any, fitted: Any, where: str) -> Any:
        """Describe `model`, with the specs that `fitted`, it or its clone, resolved."""
        _check_class(model)
        state = dict(model.__getstate__())
        requests = _requests(model, state.pop("_metadata_request", None))
        inner = {}
        if "estimator" in state:
            template, trained = state.pop("estimator"), state.pop("estimator_", None)
            if trained is not None:
                if (best := _without_search(trained)) is not trained:
                    is_frozen = template is trained
                    template, trained = best if is_frozen else clone(best), best
                inner["estimator_"] = self.encode_model(trained, f"{where}/estimator_")
            if template is not trained or trained is None:
                inner["estimator"] = self._encode_template(
                    template,
                    _without_search(getattr(fitted, "estimator_", None)),
                    f"{where}/estimator",
                )
        _simplify_arguments(state, fitted)
        parts = {
            "name": type(model).__name__,
            "state": self.encode(state, where) | inner,
            "requests": requests,
        }
        return tagged("estimator", parts)

    def _encode_template(self, template: Any, fitted: Any, where: str) -> Any:
        if template is None:
            return None
        if type(template) is FrozenEstimator:
            return self.encode_model(template, where)
        if is_search(template) and fitted is not None:
            template = fitted
        _check_class(template)
        # Whatever the wrapped estimator learned before is unused, so it stays out.
        return self._encode_estimator(clone(template), fitted, where)


def _build_estimator(parts: dict[str, Any]) -> Any:
    state = parts["state"]
    if "estimator_" in state:
        # A frozen estimator is both, and is stored once.
        state.setdefault("estimator", state["estimator_"])
    model = object.__new__(_estimators()[parts["name"]])
    model.__setstate__(state)
    with config_context(enable_metadata_routing=True):
        for method, requests in parts["requests"].items():
            getattr(model, f"set_{method}_request")(**requests)
    return model


#: What puts together the kinds that `ModelEncoder` adds.
_BUILDERS = {
    "estimator": _build_estimator,
    "frozen": FrozenEstimator,
    "splitter": lambda parts: _SPLITTERS[parts["name"]](**parts["arguments"]),
}


@cache
def _estimators() -> dict[str, Any]:
    """Return, by name, the estimators that the package exports and the view of one."""
    public = [*vars(import_module("...", __name__)).values(), HazardAtTime]
    classes = filter(inspect.isclass, public)
    return {cls.__name__: cls for cls in classes if issubclass(cls, BaseEstimator)}


def is_ours(model: Any) -> bool:
    """Tell whether a model is of one of this package's classes, and no subclass."""
    return _estimators().get(type(model).__name__) is type(model)


def _without_search(model: Any) -> Any:
    """Return a fitted model with its best estimator in the place of any search."""
    if type(model) is FrozenEstimator:
        inner = _without_search(model.estimator)
        return model if inner is model.estimator else FrozenEstimator(inner)
    if is_search(model):
        return _without_search(resolve(model, need="fitted").layers[1])
    return model


def _check_class(model: Any) -> None:
    name = type(model).__name__
    if not is_ours(model):
        raise TypeError(
            f"Cannot save a {name}: save takes only {', '.join(_estimators())}, and a "
            "search only inside one of them. Use skops.io.dump, which takes "
            "these within a Pipeline, a search or a threshold classifier. Of a search, "
            "you can also save search.best_estimator_."
        )


def _requests(model: Any, request: Any) -> dict[str, dict[str, Any]]:
    """Return the arguments of the ``set_*_request`` calls that restore `request`."""
    if request is None:
        return {}
    methods = [
        name.removeprefix("set_").removesuffix("_request")
        for name in dir(type(model))
        if name.startswith("set_") and name.endswith("_request")
    ]
    return {method: dict(getattr(request, method).requests) for method in methods}


def _simplify_arguments(state: dict[str, Any], fitted: Any) -> None:
    """Replace the arguments in `state` that hold code, or other libraries' objects."""
    for name in _SPECS:
        if name in state and not _is_plain(state[name]):
            state[name] = _resolved(name, fitted)
    if "callbacks" in state:
        state["callbacks"] = None
    if "device" in state:
        state["device"] = str(state["device"])
    for name in state.keys() & {"monotonic_cst", "special_values"}:
        state[name] = _plain_by_column(state[name])
    if state.get("bins"):
        state["bins"] = _plain_bins(state["bins"])
    try:
        ModelEncoder().encode(state.get("cv"), "cv")
    except UnsupportedValueError:
        warn(
            f"cv={show(state['cv'])} cannot be stored, so the saved model has cv=None. "
            "Its outputs are the same, but set cv again before you refit it."
        )
        state["cv"] = None


def _plain_by_column(values: Any) -> Any:
    if isinstance(values, Mapping | pd.Series):
        return {column: _plain_by_column(own) for column, own in values.items()}
    is_plain = isinstance(values, list | tuple | np.ndarray)
    return values if is_plain or not pd.api.types.is_list_like(values) else list(values)


def _plain_bins(bins: Any) -> Any:
    """Turn a scorecard's edges and pools into lists, and their dates into text."""
    if isinstance(bins, Mapping):
        return {column: _plain_bins(own) for column, own in bins.items()}
    if pd.api.types.is_list_like(bins):
        return [_plain_bins(each) for each in bins]
    value = plain_value(bins)
    return str(value) if isinstance(value, pd.Timestamp | pd.Timedelta) else value


def _is_plain(spec: Any) -> bool:
    """Tell whether a spec is absent, or already lists names or positions."""
    keys = spec if isinstance(spec, list | tuple) else [spec]
    return spec is None or all(isinstance(key, str) or is_integer(key) for key in keys)


def _resolved(spec: str, fitted: Any) -> list[str] | list[int]:
    """Return the columns that a spec chose, by name if the table had names."""
    schema, roles = model_of(fitted).schema, model_of(fitted).roles
    if spec == "categorical_features":
        # Naming a column that has levels changes nothing, unless it pools rare ones.
        rules = enumerate(schema.columns)
        columns = [j for j, r in rules if r.levels is not None and not r.pooled]
    else:
        columns = {
            "context_columns": roles.context,
            "feature_columns": roles.features,
            "offset_column": roles.offsets,
            "unpenalized_columns": roles.unpenalized,
        }[spec]
    keys = schema.names if hasattr(fitted, "feature_names_in_") else schema.positions
    # A survival model's last column, time, is no column of X.
    return [keys[j] for j in columns if schema.positions[j] < fitted.n_features_in_]

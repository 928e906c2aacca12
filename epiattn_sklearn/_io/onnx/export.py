"""Export a table model to ONNX, with its explanation and its decision rule."""

from __future__ import annotations

import json
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import torch
from scipy.special import ndtri
from sklearn.base import is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from ... import __version__
from ..._base.messages import some
from ..._estimators.base import model_of
from ..._estimators.regressors import shortfall, spread_of
from ..._estimators.selective import SelectiveClassifier
from ..._estimators.survival import SurvivalEstimator
from ..._estimators.table import AdditiveEstimator
from ..._estimators.wrappers import THRESHOLDS, is_search, resolve, threshold_of
from ..._network.models.interface import AdditiveModel
from ..._network.models.spread import Spread
from ..container import KEY, write_bytes
from ..models import is_ours
from .feeds import Feed, feeds

if TYPE_CHECKING:
    from onnx import ModelProto

    from .assembly import Graph

_WRAPPERS = (FrozenEstimator, SelectiveClassifier, *THRESHOLDS)
_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)
_EXTRA = ("onnx", "onnxruntime", "onnxscript")
#: A file is tried on this many rows, and may be off by this share of an output's size.
_TRIAL_ROWS, _TOLERANCE = 64, 1e-7


def to_onnx(
    model: Any, path: str | os.PathLike[str] | BinaryIO | None = None
) -> ModelProto:
    """Export a table model, to be scored and explained without this package.

    The file has one input of shape (rows,) for each used column, under its name:
    float64 with NaN for a missing value, or string with "" for one. The JSON in its
    metadata, under the key ``epiattn_sklearn``, says how to feed each. It needs the
    ``onnx`` extra to write, and onnxruntime alone to run.

    Parameters
    ----------
    model : estimator
        A fitted table classifier or regressor: bare, or inside a search,
        ``FrozenEstimator``, `SelectiveClassifier` or a threshold classifier.
    path : str, path-like or binary file object, optional
        Where to write the file. It holds training values, as `save`'s does.

    Returns
    -------
    onnx.ModelProto
        Its outputs are ``label`` (rows,) and ``probabilities`` (rows, classes), or a
        regressor's ``prediction`` (rows,); ``contributions`` and a network's
        ``relevance``, as `explain` gives them; ``novel`` (rows,); from a
        scorecard with `points`, ``points`` (rows,); from a
        `SelectiveClassifier`, ``withheld`` (rows,); and from the uncertain regressor,
        ``std`` (rows,) and, if it infers cells, ``intervals`` (rows, levels, 2).

    Raises
    ------
    TypeError
        For a ``Pipeline``, or anything else that cannot be exported exactly.
    RuntimeError
        If the file, tried in onnxruntime, does not give the model's outputs.

    Examples
    --------
    $iris
    >>> from tempfile import TemporaryDirectory
    >>> from onnxruntime import InferenceSession
    >>> from epiattn_sklearn import to_onnx
    >>> with TemporaryDirectory() as folder:
    ...     _ = to_onnx(model, f"{folder}/iris.onnx")
    ...     session = InferenceSession(f"{folder}/iris.onnx")
    >>> fed = {name: X[name].to_numpy()[:2] for name in X}
    >>> session.run(["label"], fed)[0].tolist()
    [0, 0]
    """
    *wrappers, estimator = _exportable_layers(model)
    fitted = model_of(estimator)
    inputs = feeds(fitted.schema)
    classes = _storable(estimator.classes_) if is_classifier(estimator) else None
    spread, errors = spread_of(estimator) or (None, None)
    _check_names(fitted, spread is not None, wrappers)
    if absent := [name for name in _EXTRA if not find_spec(name)]:
        raise ImportError(
            f"to_onnx needs {', '.join(absent)}. Install this package's onnx "
            'extra: in its folder, run pip install ".[onnx]".'
        )
    # The rest of the package runs on an older torch, whose exporter fails obscurely.
    if torch.__version__ < "2.9":
        raise ImportError(
            f"to_onnx needs torch 2.9 or later, found {torch.__version__}. Install "
            'this package\'s onnx extra: in its folder, run pip install ".[onnx]".'
        )
    from .assembly import Graph
    from .graph import trace

    graph = Graph(inputs)
    # onnxruntime spends less than torch on each pass, and gains from smaller ones.
    batch_rows = max(16, fitted.batch_rows // 4)
    body, names = trace(fitted, spread, f"{graph.prefix}batch/")
    found = dict(
        zip(names, graph.in_batches(body, graph.values(), batch_rows), strict=True)
    )
    withheld = None
    if classes is None:
        graph.give("prediction", found["prediction"], float)
    else:
        best, withheld = _decide(graph, found["prediction"], wrappers)
        graph.give("label", graph.add("Gather", classes, best), classes.dtype)
        graph.give("probabilities", found["prediction"], float, len(classes))
    terms = (len(inputs), *np.shape(fitted.intercept))
    graph.give("contributions", found["contributions"], float, *terms)
    if "relevance" in found:
        graph.give("relevance", found["relevance"], float, len(fitted.feature_names))
    graph.give("novel", found["novel"], bool)
    if "points" in found:
        graph.give("points", found["points"], np.int64)
    if withheld is not None:
        graph.give("withheld", withheld, bool)
    if spread is not None:
        graph.give("std", found["std"], float)

    about = _describe(fitted, inputs, classes)
    if errors is not None:
        levels = [level for level in _LEVELS if not shortfall(estimator, level)]
        bounds = about["intervals"] = {v: errors.bounds(v).tolist() for v in levels}
        if fitted.row_model and levels:
            ends = _intervals(graph, found, bounds, fitted.objective.has_log_link)
            graph.give("intervals", ends, float, len(levels), 2)
    exported = graph.finish(
        type(estimator).__name__,
        producer_name="epiattn-sklearn",
        producer_version=__version__,
    )
    exported.metadata_props.add(key=KEY, value=json.dumps(about, allow_nan=False))
    content = exported.SerializeToString()
    _check_agreement(content, fitted, spread, inputs, type(estimator).__name__)
    if path is not None:
        write_bytes(path, content)
    return exported


def _exportable_layers(model: Any) -> list[Any]:
    """Return the wrappers from the outside in, and last the table estimator."""
    if isinstance(model, str | Path):
        raise TypeError(
            f"to_onnx takes the model first, got the path {model!r}. Call "
            "to_onnx(model, path)."
        )
    if model is None:
        raise TypeError("to_onnx needs a fitted model, got None.")
    found = resolve(model, need="fitted").layers
    for layer in found:
        is_table = isinstance(layer, AdditiveEstimator) and is_ours(layer)
        is_table = is_table and not isinstance(layer, SurvivalEstimator)
        if not (is_table or type(layer) in _WRAPPERS or is_search(layer)):
            raise TypeError(f"Cannot export a {type(layer).__name__}: {_why(layer)}")
    return found


def _why(layer: Any) -> str:
    if isinstance(layer, Pipeline):
        return (
            "its earlier steps would be left out. Fit the estimator on the raw table, "
            "which may have text and missing values; or export pipeline[-1] and feed "
            "it what the earlier steps put out."
        )
    if isinstance(layer, SurvivalEstimator):
        return (
            "a survival model cannot be exported whole. Export model.at(time), which "
            "gives the hazard at that time, or use save."
        )
    if isinstance(layer, (AdditiveEstimator, *_WRAPPERS)):
        return "a subclass may predict in its own way. Fit the class that it extends."
    return (
        "to_onnx takes this package's table classifiers and regressors, bare or inside "
        "a search, FrozenEstimator, SelectiveClassifier or a threshold classifier."
    )


def _check_names(model: AdditiveModel, has_std: bool, wrappers: list[Any]) -> None:
    has_classes = model.objective.classes is not None
    taken = {"", "contributions", "relevance", "novel"}
    taken |= {"label", "probabilities"} if has_classes else {"prediction"}
    taken |= {"std", "intervals"} if has_std else set()
    taken |= {"points"} if getattr(model, "scale", None) else set()
    if any(isinstance(wrapper, SelectiveClassifier) for wrapper in wrappers):
        taken.add("withheld")
    if clashes := [name for name in model.schema.names if name in taken]:
        raise ValueError(
            f"Cannot export a column called {some(clashes)}: in ONNX an input needs a "
            "name, which no output may share. Rename the column, and fit again."
        )


def _storable(classes: np.ndarray) -> np.ndarray:
    """Return the classes as booleans, int64 or float64, or failing that as text."""
    labels = classes.tolist() if classes.dtype.kind not in "mM" else list(classes)
    array = np.array(labels)
    if array.dtype.kind in "bif" and array.tolist() == labels:
        return array
    return np.array([str(label) for label in labels], dtype=object)


def _decide(
    graph: Graph, probabilities: str, wrappers: list[Any]
) -> tuple[str, str | None]:
    """Return the position of each row's label, and whether any rule withholds it."""
    best, withheld = graph.add("ArgMax", probabilities, axis=1, keepdims=0), None
    for wrapper in reversed(wrappers):
        if isinstance(wrapper, THRESHOLDS):
            positive, least = threshold_of(wrapper)
            score = graph.add("Gather", probabilities, positive, axis=1)
            passes = graph.add("GreaterOrEqual", score, least)
            best = graph.add("Where", passes, positive, 1 - positive)
        elif isinstance(wrapper, SelectiveClassifier):
            place = graph.add("Unsqueeze", best, [1])
            score = graph.add("GatherElements", probabilities, place, axis=1)
            limit = graph.add("Gather", wrapper.thresholds_, best)
            score = graph.add("Squeeze", score, [1])
            withheld = graph.add("Not", graph.add("GreaterOrEqual", score, limit))
    return best, withheld


def _intervals(
    graph: Graph, found: dict[str, str], bounds: dict[float, Any], is_positive: bool
) -> str:
    """Do as `predict_interval` at each level, into (rows, levels, 2)."""
    prediction, std, share = (
        graph.add("Unsqueeze", found[name], [1, 2])
        for name in ("prediction", "std", "inferred")
    )
    own = np.square([*bounds.values()])
    normal = ndtri(0.5 + np.array([*bounds])[:, None] / 2) ** 2
    reach = graph.add(
        "Sqrt", graph.add("Add", own, graph.add("Mul", share, normal - own))
    )
    reach = graph.add("Mul", graph.add("Mul", std, reach), [-1.0, 1.0])
    ends = graph.add("Add", prediction, reach)
    return graph.add("Max", ends, 0.0) if is_positive else ends


def _check_agreement(
    content: bytes,
    model: Any,
    spread: Spread | None,
    inputs: list[Feed],
    name: str,
) -> None:
    """Try the file on made-up rows: the exporter changes with each release of torch."""
    from onnxruntime import InferenceSession, SessionOptions

    values, fed = model.typical_rows(_TRIAL_ROWS), {}
    values[1::2] = values[1::2] / 2 + values[::2] / 2
    # Two cells of every fourth row go missing, and of the next are ten times as large.
    columns = np.setdiff1d(range(len(inputs)), model.roles.offsets)
    for first, factor in enumerate((np.nan, 10)):
        rows = np.arange(first, _TRIAL_ROWS, 4)[:, None]
        values[rows, columns.take(rows // 4 + np.arange(2), mode="wrap")] *= factor
    for feed, column in zip(inputs, values.T, strict=True):
        fed[feed.name] = column.copy()
        if feed.keys is not None and feed.values is not None:
            fed[feed.name] = np.resize(feed.keys, _TRIAL_ROWS)
            column[:] = np.resize(feed.values, _TRIAL_ROWS)
    terms = model.terms(values)
    answer = "prediction" if terms.prediction.ndim == 1 else "probabilities"
    expected = {
        answer: terms.prediction,
        "contributions": terms.contributions,
        "novel": model.novel(values) * 1.0,
    }
    if model.feature_names:
        expected["relevance"] = terms.relevance
    if spread is not None:
        expected["std"] = spread.std(model, values)

    options = SessionOptions()
    options.intra_op_num_threads = 1
    found = InferenceSession(content, options).run([*expected], fed)
    for (output, own), theirs in zip(expected.items(), found, strict=True):
        if not np.allclose(theirs, own, 0, _TOLERANCE * np.abs(own).max(initial=0)):
            raise RuntimeError(
                f"Cannot export this {name} exactly: the file's {output!r} is off by "
                f"{np.abs(theirs - own).max():.3g}. Upgrade torch, onnxscript and "
                "onnxruntime, or use save."
            )


def _describe(
    model: AdditiveModel, inputs: list[Feed], classes: np.ndarray | None
) -> dict[str, Any]:
    """Say how to feed the file, and how to read its outputs."""
    columns = [dict(feed.description) for feed in inputs]
    for position, column in enumerate(columns):
        if special := model.grid.special_values(position).tolist():
            column["special_values"] = special
    return {
        "inputs": columns,
        "classes": None if classes is None else classes.tolist(),
        "contributions": model.schema.names,
        "relevance": model.feature_names,
        "intercept": np.asarray(model.intercept).tolist(),
        "link": model.objective.link_name,
    }

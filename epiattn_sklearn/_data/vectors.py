"""What comes with each row: its label, weight and group."""

from decimal import Decimal
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from .._base.messages import counted, show, some, warn
from .tables.cells import as_objects, find_labels, is_blank, plain_array, unmasked

MAX_CLASSES = 1_000

_LABEL_DTYPES = {
    "boolean": bool,
    "integer": np.int64,
    "floating": float,
    "mixed-integer-float": float,
    "decimal": float,
}


def learn_classes(
    y: Any, n_rows: int, classes: Any = None, *, expect_many: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Find the sorted classes, and each row's position among them.

    `classes` lists every class, where `y` may hold only some. With `expect_many`, a
    class for every few rows is normal, as for identities, and they have no limit.
    """
    if classes is not None:
        if isinstance(classes, set | frozenset):
            classes = list(classes)
        known, _ = _sorted_classes(read_vector(classes, None, "classes"), "classes")
        return known, encode_labels(y, known, n_rows, "y")
    limit = n_rows if expect_many else MAX_CLASSES
    known, indices = _sorted_classes(read_vector(y, n_rows, "y"), "y", limit)
    if not expect_many and _is_like_quantity(known, np.bincount(indices)):
        warn(
            f"y has {len(known):,} classes in only {n_rows:,} rows. If it is a "
            "quantity rather than a label, bin it or use a regressor, such as "
            "SelfEpiAttentionRegressor."
        )
    return known, indices


def _is_like_quantity(classes: np.ndarray, counts: np.ndarray) -> bool:
    if len(classes) > 20 and counts.mean() < 3:
        return True
    # However many rows a measurement has, the values in its tails stay rare.
    is_thin = counts.mean() < 10 or np.mean(counts < 5) > 0.2
    return bool(classes.dtype.kind in "iufmM" and len(classes) > 40 and is_thin)


def encode_labels(
    y: Any, classes: np.ndarray, n_rows: int, argument: str = "y_val"
) -> np.ndarray:
    """Find each label's position in `classes`, as int64 of shape (n_rows,)."""
    labels, indices = _distinct_labels(read_vector(y, n_rows, argument), argument)
    places = np.array(find_labels(as_objects(labels), classes), dtype=np.int64)
    if unknown := as_objects(labels[places < 0]).tolist():
        known = as_objects(classes).tolist()
        raise ValueError(
            f"{argument} has labels that are not among the classes: {some(unknown)}. "
            f"The classes are {some(known, 10)}. Correct or drop those rows, "
            "or train with every class."
        )
    return places[indices]


def read_labels(y: Any, n_rows: int | None = None) -> np.ndarray:
    """Check labels and return them in their natural dtype, of shape (n_rows,)."""
    labels, indices = _distinct_labels(read_vector(y, n_rows, "y"), "y")
    classes, ranks = _sort(labels, "y")
    return classes[ranks[indices]]


def read_weights(
    sample_weight: Any, n_rows: int, argument: str = "sample_weight"
) -> np.ndarray:
    """Check weights and copy them to float64 of shape (n_rows,); None gives ones."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    given = _as_array(sample_weight)
    if given.shape != (n_rows,):
        raise ValueError(
            f"{argument} must have shape ({n_rows},), one weight a row; got a "
            f"{type(sample_weight).__name__} of shape {given.shape}."
        )
    if given.dtype.kind == "O":
        given = np.where(pd.isna(given), np.nan, given)
    try:
        weights = given.astype(float) if given.dtype.kind in "biufO" else None
    except (TypeError, ValueError):
        weights = None
    if weights is None:
        raise ValueError(
            f"{argument} must hold numbers; got {some(given[:3].tolist())}. Convert "
            "it with pandas.to_numeric."
        )
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(bad):
        raise ValueError(
            f"{argument} is negative, missing or infinite in "
            f"{counted(len(bad), 'row')}, first {weights[bad[0]]} at position "
            f"{bad[0]}. Use finite weights, with 0 to leave a row out."
        )
    if not weights.any():
        raise ValueError(
            f"Every weight in {argument} is zero. Give some rows a positive weight."
        )
    return weights


def read_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """Return an index for each row's group."""
    if groups is None:
        return None
    labels = as_objects(groups)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"groups must have shape ({n_rows},), one group a row, got {labels.shape}."
        )
    indices, _ = pd.factorize(labels.ravel(), sort=True)
    if (indices < 0).any():
        raise ValueError(
            f"groups is missing in {(indices < 0).sum()} rows, first at position "
            f"{indices.argmin()}. Give each such row a group of its own, or drop it."
        )
    return indices


def _as_array(values: Any) -> np.ndarray:
    if isinstance(values, list | tuple):
        # Left to itself, NumPy would turn a NaN beside text into the label 'nan'.
        return np.array(values, dtype=object)
    if isinstance(values, np.ma.MaskedArray):
        return unmasked(values)
    if not isinstance(values, pd.DataFrame) and nw.dependencies.is_into_dataframe(
        values
    ):
        return nw.from_native(values, eager_only=True).to_numpy()
    return plain_array(np.asarray(values))


def read_vector(y: Any, n_rows: int | None, argument: str) -> np.ndarray:
    """Check that a target has one entry a row, and return them unconverted."""
    if y is None:
        raise ValueError(
            f"This estimator requires {argument} to be passed, but the target "
            f"{argument} is None. Pass one value a row."
        )
    labels = _as_array(y)
    if fields := getattr(getattr(y, "dtype", None), "names", None):
        raise ValueError(
            f"{argument} is a structured array with the fields {some(fields)}. Pass "
            "one value a row. For times to an event, use EpiAttentionSurvival or "
            "SelfEpiAttentionSurvival."
        )
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} must hold labels.")
    if labels.ndim == 2 and labels.shape[1] == 1:
        # Given positions, scikit-learn issues its warning and converts no label.
        column_or_1d(np.zeros((1, 1)), warn=True)
        labels = labels[:, 0]
    if labels.ndim != 1:
        shape = y.shape if sparse.issparse(y) else labels.shape
        raise ValueError(
            f"{argument} should be a 1d array; got a {type(y).__name__} of "
            f"shape {shape}. Pass one dense column: labels need no one-hot encoding, "
            "several targets need an estimator each, and an event with its time needs "
            "the fit of EpiAttentionSurvival."
        )
    if n_rows is not None and len(labels) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {argument} has "
            f"{counted(len(labels), 'label')} for {counted(n_rows, 'row')}. Pass one "
            "label a row."
        )
    return labels


def _distinct_labels(y: np.ndarray, argument: str) -> tuple[np.ndarray, np.ndarray]:
    """Find the distinct labels, in their natural dtype, and each row's index."""
    try:
        indices, labels = pd.factorize(y)
    except TypeError:
        raise ValueError(
            f"Unknown label type: {argument} holds collections, such as "
            f"{show(y[0])}. Pass one label a row."
        ) from None
    labels = np.asarray(labels).astype(y.dtype, copy=False)
    missing = indices < 0
    if labels.dtype.kind in "OUT":
        missing |= np.array([*map(is_blank, labels), True])[indices]
    if missing.any():
        raise ValueError(
            f"{argument} has a missing label (NaN, None or blank) in "
            f"{counted(missing.sum(), 'row')}, first at position {missing.argmax()}. "
            "Drop those rows, or label them."
        )
    if labels.dtype.kind == "O":
        dtype = _LABEL_DTYPES.get(pd.api.types.infer_dtype(labels), object)
        if dtype is not np.int64 or all(abs(label) < 2**63 for label in labels):
            labels = labels.astype(dtype)
    if labels.dtype.kind == "f":
        odd = labels[np.isinf(labels) | (labels != np.floor(labels))]
        if len(odd):
            raise ValueError(
                f"Unknown label type: continuous. {argument} has values such as "
                f"{some(odd[:3].tolist())}, but a classifier needs classes. Bin them, "
                "use a regressor, or pass them as text if they are labels."
            )
    return labels, indices


def _sorted_classes(
    y: np.ndarray, argument: str, limit: int = MAX_CLASSES
) -> tuple[np.ndarray, np.ndarray]:
    labels, indices = _distinct_labels(y, argument)
    if len(labels) < 2:
        found = f"one class, {show(as_objects(labels)[0])}" if len(y) else "no class"
        raise ValueError(
            f"{argument} has {found}, and a classifier needs at least two. Check how "
            "the rows were filtered or split."
        )
    if len(labels) > limit:
        raise ValueError(
            f"{argument} has {len(labels):,} classes; the limit is {limit:,}. "
            "Group the rare ones or, if it is a quantity, use a regressor."
        )
    classes, ranks = _sort(labels, argument)
    return classes, ranks[indices]


def _sort(labels: np.ndarray, argument: str) -> tuple[np.ndarray, np.ndarray]:
    try:
        classes, ranks = np.unique(labels, return_inverse=True)
    except TypeError:
        examples = {type(label): label for label in labels}
        raise ValueError(
            f"Unknown label type: {argument} has labels that cannot be sorted, such "
            f"as {some([*examples.values()])}. Convert them to one type, for example "
            "with astype(str)."
        ) from None
    return classes, ranks.astype(np.int64)


def _is_number(value: Any) -> bool:
    # NumPy registers a time span as an integer, though its unit would be lost.
    is_span = isinstance(value, np.timedelta64)
    return isinstance(value, Real | Decimal | np.bool_) and not is_span


def read_quantities(y: Any, n_rows: int, argument: str = "y") -> np.ndarray:
    """Check a regressor's target and return it as float64 of shape (n_rows,)."""
    given = read_vector(y, n_rows, argument)
    if given.dtype.kind == "O":
        given = np.where(pd.isna(given), np.nan, given)
        odd = [v for v in given if not _is_number(v)]
    else:
        odd = [] if given.dtype.kind in "biuf" else list(map(str, given[:4]))
    if odd:
        raise ValueError(
            f"{argument} must hold numbers, but has {some(odd[:3])}. Convert text with "
            "pandas.to_numeric, and dates or spans to a number of days."
            + " For labels, use a classifier."
            * (argument == "y")
        )
    numbers = given.astype(float)
    if len(bad := np.flatnonzero(~np.isfinite(numbers))):
        raise ValueError(
            f"{argument} is missing (NaN) or infinite in {counted(len(bad), 'row')}, "
            f"first at position {bad[0]}. Drop those rows, or give them a value."
        )
    return numbers

"""Write a fitted model to one file that runs no code, and open it again."""

import os
from typing import Any, BinaryIO

from .container import read_file, title, write_file
from .models import ModelDecoder, ModelEncoder


def save(model: Any, path: str | os.PathLike[str] | BinaryIO) -> None:
    """Write a fitted model to a safetensors file.

    Column specs are stored as resolved, and callbacks are dropped. The file holds
    some values of the training rows, so guard it as you guard them.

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
    >>> import tempfile
    >>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier, load, save
    >>> X, y = load_iris(return_X_y=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)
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
        return ModelDecoder(arrays).decode(description)
    except (LookupError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{title(path)} is intact, but describes a model that this release "
            f"cannot build ({error}). If a later release saved it, upgrade "
            "epiattn-sklearn."
        ) from error

"""Constructors from fields, and the parts that public docstrings share."""

import inspect
import re
from dataclasses import dataclass, field
from string import Template
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)

_PARTS = {
    "specs": """\
context_columns : column spec, optional
        The columns that set the gates. A spec is anything that
        ``ColumnTransformer`` takes: a name, a position, a list of either, a slice, a
        mask or a callable. Given alone, it leaves all other columns as features.
    feature_columns : column spec, optional
        The columns that are gated. Given alone, it leaves all other columns as
        context. With both specs, a column in neither is ignored, and a column in
        both is left out of its own key.""",
    "parameters_and_attributes": """\
categorical_features : column spec or "from_dtype", default="from_dtype"
        Text, category and boolean columns are categorical. A spec adds others,
        such as integer codes.
    monotonic_cst : dict or array-like of shape (columns,), optional
        By column name: 1 where $rises may only rise with
        a numeric feature, -1 where it may only fall. Such a column is never context.
    special_values : list of numbers, or dict of such lists by column, optional
        Numbers with a meaning, such as -8 for "no record". A list serves all numeric
        columns. Each one gets an offset of its own, and stays out of the column's
        curve, its constraint and its range. A constrained column that seems to hold
        some is refused until they are listed; an empty list says that there are none.
    offset_column : column name or position, optional
        A numeric column that is added to the output as it is, such as the log of
        today's tariff. It has a contribution and no gate, and may not be missing.
        Three or more classes take none.
    unpenalized_columns : column spec, optional
        Columns, such as a treatment, that are never screened out and whose lines and
        levels are not shrunk.
    impute : bool or column spec, default=True
        Whether a missing value or an unseen level is inferred from the rest of its row,
        or the columns in which it may be. A missing value keeps the effect that was
        learnt for it where 10 training rows, or 5% of them, had one.
    cell_error_rate : float, default=$error_rate
        The share of cells that are expected to be wrong, below 0.5. Each number is then
        weighed by the chance that it is right, given the rest of its row. At 0, and
        under ``architecture="paper"``, every value is taken as given.
    architecture : {"tuned", "paper"}, default="tuned"
        "tuned" starts from a GLM. "paper" is the published model: one network, linear
        in each number, with one gate a feature and no direct effect of the context.
    n_estimators : int or "auto", default="auto"
        Networks in the ensemble. "auto" is 6, falling to 3 with many classes, or 1 for
        "paper".
    sparsity : float or "auto", default="auto"
        The cost of an open gate. More of it closes more gates, and too much costs
        accuracy. "auto" is 0.001 and fades as rows grow, or 0 for "paper". 0 also turns
        off screening and the other guards on what the network adds to the GLM, so
        noise may then look relevant.
    dropout : float, default=0.1
        The share of the key network's hidden units that is dropped.
    learning_rate : float, default=0.02
        Adam's step size. Where "auto" enlarges the batches, it grows with them.
    batch_size : int or "auto", default="auto"
        The most rows in a step. "auto" grows with the root of the number of rows,
        and with the number of classes.
    max_iter : int, default=200
        The most epochs.
    early_stopping : bool, default=True
        Stop when the validation loss stops falling, and keep the best epoch.
    validation_fraction : float, default=0.1
        The share of rows that each network holds out for that. Each holds out
        different rows.
    cv : int, splitter or iterable of splits, optional
        Splits for early stopping in place of random ones, by time for instance.
        The networks take one each, starting from the last. If some rows then train
        none, the model is fitted again on all the rows, for no more epochs.
    n_iter_no_change : int or "auto", default="auto"
        Epochs without improvement before stopping. "auto" waits longer where epochs
        are short.
    ${class_weight}frequency_weights : bool or "auto", default="auto"
        Whether a `sample_weight` of k counts as k rows, for the priors, the batches
        and the held-out rows. Set it for a table collapsed into counts. "auto" is
        False, but refuses weights that look like such counts.
    store_relevance : bool, default=True
        Whether `fit` sets `feature_relevance_`.
    device : str, default="cpu"
        Where to train: "cpu", "cuda", "cuda:N" or "mps". Prediction uses the CPU.
    callbacks : list of skorch callbacks, optional
        Copied for each fit and added to the trainer's own. An `EarlyStopping`
        replaces the trainer's. See :doc:`/docs/production` for what each one does.
    verbose : int, default=0
        Show a progress bar if positive.
    random_state : int, RandomState or Generator, optional
        An integer gives the same model each time.

    Attributes
    ----------
    ${classes}feature_columns_, context_columns_ : list of str
        The columns in each role, in input order. An array's are x0, x1 and so on.
    feature_relevance_ : ndarray of shape (training rows, feature columns)
        The relevance in each training row. It is never saved or pickled.
    feature_importances_ : ndarray of shape (columns,)
        How far the output moves when a column is shuffled, scaled to sum to 1.
        Beyond the 40 strongest columns, it is estimated from a gradient.
    n_iter_ : int
        The epochs run, or 1 where the pilot GLM left nothing to learn.
    n_features_in_ : int
        The number of columns given to `fit`.
    feature_names_in_ : ndarray of shape (columns,)
        Their names, where all are text.""",
    "loss": """\
loss : {"squared_error", "absolute_error", "quantile", "poisson", "gamma", \
"tweedie"}, default="squared_error"
        What is predicted: the mean, the median, a quantile, or for the last three the
        mean of a positive quantity, through a log link. For counts with an exposure,
        pass the rate as y and the exposure as `sample_weight`. Where events are rare,
        "auto" lowers `sparsity` up to twentyfold.
    quantile : float, default=0.5
        The quantile for ``loss="quantile"``, between 0 and 1.
    power : float, default=1.5
        The power for ``loss="tweedie"``, from 1 (Poisson) to 2 (Gamma).""",
    "self": """\
feature_columns : column spec, optional
        The columns that gate each other; the rest are ignored. A spec is anything
        that ``ColumnTransformer`` takes. By default, all columns.""",
    "draws": """\
variant : {"ua", "ua+", "independent", "stochastic", "deterministic"}, default="ua"
        The gate. "ua" has a Gaussian logit whose scale depends on the row, and
        "ua+" makes the output logit Gaussian too. "independent" learns one scale a
        gate, "stochastic" draws 0 or 1, and "deterministic" leaves only dropout.
    n_draws : int, default=30
        Draws for a prediction, shared evenly among the networks and rounded up.""",
    # Of functions and methods, and the starts of their examples.
    "model": """\
model : estimator
        A fitted table estimator, bare or wrapped, as for `feature_relevance`.""",
    "survival_model": """\
model : estimator
        A fitted survival model, bare or wrapped.""",
    "rows": """\
X : array-like of shape (rows, columns)
        Rows as `model` takes them. Earlier steps are applied.""",
    "rows_like_fit": """\
X : array-like of shape (rows, columns)
        Rows like those given to `fit`.""",
    "confidence_level": """\
confidence_level : float, default=0.95
        Between 0 and 1.""",
    "ax": """\
ax : matplotlib Axes, optional
        Where to draw; by default a new figure.""",
    "selective": """\
>>> from sklearn.datasets import make_classification
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from epiattn_sklearn import SelectiveClassifier
    >>> X, y = make_classification(3000, random_state=0)
    >>> model = SelectiveClassifier(GaussianNB(), max_error=0.1, random_state=0)
    >>> model = model.fit(X[:2000], y[:2000])""",
    "iris": """\
>>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0).fit(X, y)""",
    "half_of_iris": """\
>>> from sklearn.datasets import load_iris
    >>> from epiattn_sklearn import SelfEpiAttentionClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = SelfEpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(X[::2], y[::2])""",
    "naive_bayes": """\
>>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_iris(return_X_y=True)
    >>> model = GaussianNB().fit(X[::2], y[::2])""",
    "diabetes": """\
>>> from sklearn.datasets import load_diabetes
    >>> from epiattn_sklearn import EpiAttentionRegressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> model = EpiAttentionRegressor(context_columns=[], random_state=0).fit(X, y)""",
    "context_switch": """\
>>> from epiattn_sklearn import EpiAttentionClassifier
    >>> from epiattn_sklearn.datasets import make_context_switch
    >>> task = make_context_switch(300, random_state=0)
    >>> model = EpiAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(task.data, task.target)""",
    "sequences": """\
>>> import numpy as np
    >>> from epiattn_sklearn import SequenceAttentionClassifier
    >>> X = np.random.default_rng(0).normal(size=(50, 6, 3))
    >>> model = SequenceAttentionClassifier(max_iter=2, random_state=0)
    >>> model = model.fit(X, X[:, -1, 0] > 0)""",
    "doses": """\
>>> import numpy as np, pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"dose": rng.normal(size=300), "ward": ["a", "b"] * 150})
    >>> time = rng.exponential(np.exp(-X.dose))
    >>> y = pd.DataFrame({"event": time < 2, "time": time.clip(max=2)})""",
}
_PARTS["wards"] = f"""{_PARTS["doses"]}
    >>> from epiattn_sklearn import EpiAttentionSurvival
    >>> model = EpiAttentionSurvival(max_iter=3, random_state=0).fit(X, y)"""
_PARTS["ax_and_returned_plot"] = f"""{_PARTS["ax"]}

    Returns
    -------
    plot : Plot"""
_OF_CLASSIFIERS = {
    "rises": "the probability of the second of two classes",
    "class_weight": """class_weight : dict or "balanced", optional
        Weights by class. They shift the probabilities away from the true rates.
    """,
    "classes": """classes_ : ndarray of shape (classes,)
        The sorted labels.
    """,
}
_OF_REGRESSORS = {"rises": "the prediction", "class_weight": "", "classes": ""}
_OF_SURVIVAL = _OF_REGRESSORS | {"rises": "the hazard"}


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
def estimator_class(cls: _Class) -> _Class:
    """Fill in a class's docstring, and give it a constructor that stores its fields.

    The arguments are keyword-only by default, and come in the docstring's order.
    """
    words = _OF_REGRESSORS if "Regressor" in cls.__name__ else _OF_CLASSIFIERS
    words = _OF_SURVIVAL if "Survival" in cls.__name__ else words
    words = words | {"error_rate": "0.005" if "Uncertainty" in cls.__name__ else "0"}
    fill_docstring(cls, {k: Template(v).substitute(words) for k, v in _PARTS.items()})
    made: Any = dataclass(cls, kw_only=True, eq=False, repr=False)
    heads = ", ".join(re.findall(r"(?m)^(\w+(?:, \w+)*)(?: : |$)", made.__doc__))
    signature = inspect.signature(made.__init__)
    order = dict.fromkeys(["self", *heads.split(", "), *signature.parameters])
    arguments = [signature.parameters[k] for k in order if k in signature.parameters]
    made.__init__.__signature__ = signature.replace(parameters=arguments)
    return cls


def fill_docstring(owner: Any, parts: dict[str, str]) -> None:
    """Replace each $name in a docstring by a part that is indented as in a class."""
    parts = {name: text.replace("\n    ", "\n") for name, text in parts.items()}
    owner.__doc__ = Template(inspect.cleandoc(owner.__doc__ or "")).substitute(parts)


def fill_docstrings(*namespaces: dict[str, Any]) -> None:
    """Do that for the names that some modules export, and for their methods."""
    for public in (names[name] for names in namespaces for name in names["__all__"]):
        methods = inspect.getmembers_static(public, inspect.isfunction)
        for owner in (public, *dict(methods).values()):
            if re.search(r"(?m)^ *\$", owner.__doc__ or ""):
                fill_docstring(owner, _PARTS)

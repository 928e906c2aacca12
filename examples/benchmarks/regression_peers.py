"""The regressors that we compare with, each taking a raw frame."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV, TweedieRegressor
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder

from .common import categorical_columns
from .peers import HELD_OUT, _as_text, _encoder, _ordinal

POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}


class Peer(RegressorMixin, BaseEstimator):
    """A library's regressor with the preparation that it needs."""

    requires: tuple[str, ...] = ()

    def fit(self, X: pd.DataFrame, y: np.ndarray, sample_weight: Any = None) -> Self:
        self.fitted_ = True  # MAPIE looks for this
        self.model_ = self._fit(_as_text(X), y, sample_weight)
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict(_as_text(X))

    def _fit(self, X: pd.DataFrame, y: np.ndarray, weight: Any) -> Any:
        raise NotImplementedError


class CatBoost(Peer):
    """CatBoost stopped early on held-out rows, on which MAPIE also sets intervals."""

    requires = ("catboost", "mapie")

    def __init__(self, *, patience: int = 50) -> None:
        self.patience = patience

    def _fit(self, X: pd.DataFrame, y: np.ndarray, weight: Any) -> Any:
        from catboost import CatBoostRegressor

        X_fit, self.X_val_, y_fit, self.y_val_ = train_test_split(
            X, y, test_size=HELD_OUT, random_state=0
        )
        return CatBoostRegressor(
            cat_features=categorical_columns(X),
            early_stopping_rounds=self.patience,
            thread_count=torch.get_num_threads(),
            random_seed=0,
            allow_writing_files=False,
            verbose=False,
        ).fit(X_fit, y_fit, eval_set=(self.X_val_, self.y_val_))

    def predict_interval(self, X: pd.DataFrame, confidence_level: float) -> np.ndarray:
        from mapie.regression import SplitConformalRegressor

        conformal = SplitConformalRegressor(self, confidence_level, prefit=True)
        conformal.conformalize(self.X_val_, self.y_val_)
        return conformal.predict_interval(X)[1][:, :, 0]


class EBM(Peer):
    """InterpretML's explainable boosting machine, with fewer than its 14 bags."""

    requires = ("interpret-core",)

    def __init__(self, *, outer_bags: int = 1) -> None:
        self.outer_bags = outer_bags

    def _fit(self, X: pd.DataFrame, y: np.ndarray, weight: Any) -> Any:
        from interpret.glassbox import ExplainableBoostingRegressor

        model = ExplainableBoostingRegressor(outer_bags=self.outer_bags, n_jobs=1)
        return model.fit(X, y)


class HistGradientBoosting(Peer):
    """Ordinal codes, then boosting with native categories until it stops improving."""

    def __init__(
        self, *, loss: str = "squared_error", max_iter: int = 1000, l2: float = 0.0
    ) -> None:
        self.loss = loss
        self.l2 = l2
        self.max_iter = max_iter

    def _fit(self, X: pd.DataFrame, y: np.ndarray, weight: Any) -> Any:
        names = categorical_columns(X)
        encoder = make_column_transformer((_ordinal(), names), remainder="passthrough")
        boosting = HistGradientBoostingRegressor(
            loss=self.loss,
            max_iter=self.max_iter,
            l2_regularization=self.l2,
            early_stopping=True,
            categorical_features=np.arange(X.shape[1]) < len(names),
            random_state=0,
        )
        return make_pipeline(encoder, boosting.fit(encoder.fit_transform(X), y, weight))


class Ridge(Peer):
    """Ridge regression on one-hot and standardised columns, tuned by leave-one-out."""

    def _fit(self, X: pd.DataFrame, y: np.ndarray, weight: Any) -> Any:
        encoder = _encoder(
            X, OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        )
        return make_pipeline(encoder, RidgeCV(np.logspace(-2, 4, 13))).fit(X, y)


class GLM(Peer):
    """A regression under a log link, on quantile bins and one-hot levels."""

    def __init__(
        self, *, loss: str = "poisson", n_bins: int = 20, alpha: float = 1e-4
    ) -> None:
        self.loss = loss
        self.n_bins = n_bins
        self.alpha = alpha

    def _fit(self, X: pd.DataFrame, y: np.ndarray, weight: Any) -> Any:
        encoder = make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), categorical_columns(X)),
            remainder=KBinsDiscretizer(self.n_bins, random_state=0),
        )
        with warnings.catch_warnings():
            # Quantiles that coincide make one bin.
            warnings.filterwarnings("ignore", "Bins whose width are too small")
            encoded = encoder.fit_transform(X)
        model = TweedieRegressor(
            power=POWERS[self.loss], alpha=self.alpha, solver="newton-cholesky"
        )
        return make_pipeline(encoder, model.fit(encoded, y, weight))

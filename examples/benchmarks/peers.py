"""The models that we compare with, each taking a raw frame and class codes.

Settings are constructor arguments because those key the result cache. After any
other change to a peer, run it with ``--refresh``.
"""

import contextlib
import io
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from skorch import NeuralNetClassifier
from skorch.callbacks import EarlyStopping
from skorch.dataset import ValidSplit

from .common import Factory, categorical_columns

HELD_OUT = 0.15


def _as_text(X: pd.DataFrame) -> pd.DataFrame:
    """Turn categorical columns into plain strings, a gap being one more level."""
    X = X.copy()
    for name in categorical_columns(X):
        X[name] = X[name].astype(object).fillna("(gap)").map(str).astype(object)
    return X


def _encoder(
    X: pd.DataFrame, categories: TransformerMixin, flag_gaps: bool = True
) -> Any:
    """Encode the categories; impute, flag and standardise the numbers after them."""
    numbers = make_pipeline(
        SimpleImputer(strategy="median", add_indicator=flag_gaps), StandardScaler()
    )
    return make_column_transformer(
        (categories, categorical_columns(X)), remainder=numbers, sparse_threshold=0
    )


def _ordinal() -> OrdinalEncoder:
    return OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)


def _hold_out(X: Any, y: np.ndarray) -> list[Any]:
    return train_test_split(X, y, test_size=HELD_OUT, stratify=y, random_state=0)


class Peer(ClassifierMixin, BaseEstimator):
    """A library's classifier with the preparation that it needs."""

    requires: tuple[str, ...] = ()

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.model_ = self._fit(X, codes)
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        return self.model_.predict_proba(self.prepare(X))

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]

    def prepare(self, X: pd.DataFrame) -> Any:
        """Return X as ``model_`` takes it."""
        return X

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        raise NotImplementedError


class Logistic(Peer):
    """Logistic regression on one-hot and standardised columns."""

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        encoder = _encoder(X, OneHotEncoder(handle_unknown="ignore"))
        return make_pipeline(encoder, LogisticRegression(max_iter=2000)).fit(X, y)


class HistGradientBoosting(Peer):
    """A pipeline of ordinal codes and boosting with native categories."""

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        names = categorical_columns(X)
        encoder = make_column_transformer((_ordinal(), names), remainder="passthrough")
        boosting = HistGradientBoostingClassifier(
            early_stopping=True,
            categorical_features=np.arange(X.shape[1]) < len(names),
            random_state=0,
        )
        return make_pipeline(encoder, boosting).fit(X, y)


class CatBoost(Peer):
    """CatBoost with native categories, stopped early on held-out rows."""

    requires = ("catboost",)

    def __init__(self, *, patience: int = 50) -> None:
        self.patience = patience

    def prepare(self, X: pd.DataFrame) -> pd.DataFrame:
        return _as_text(X)

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        from catboost import CatBoostClassifier

        X_fit, X_val, y_fit, y_val = _hold_out(self.prepare(X), y)
        return CatBoostClassifier(
            cat_features=categorical_columns(X),
            early_stopping_rounds=self.patience,
            thread_count=torch.get_num_threads(),
            random_seed=0,
            allow_writing_files=False,
            verbose=False,
        ).fit(X_fit, y_fit, eval_set=(X_val, y_val))


class LightGBM(Peer):
    """LightGBM's default 100 trees, with native categories."""

    requires = ("lightgbm",)

    def prepare(self, X: pd.DataFrame) -> pd.DataFrame:
        # LightGBM maps levels to those of the training rows, and refuses some names.
        X = X.astype(dict.fromkeys(categorical_columns(X), "category"))
        return X.set_axis([f"x{j}" for j in range(X.shape[1])], axis=1)

    def tree_shap(self, X: pd.DataFrame) -> np.ndarray:
        """Return a two-class model's SHAP values, (rows, columns + the base value)."""
        return np.asarray(self.model_.predict(self.prepare(X), pred_contrib=True))

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(
            n_jobs=torch.get_num_threads(), random_state=0, verbose=-1
        )
        return model.fit(self.prepare(X), y)


class EBM(Peer):
    """InterpretML's explainable boosting machine at its defaults."""

    requires = ("interpret-core",)

    def prepare(self, X: pd.DataFrame) -> pd.DataFrame:
        return _as_text(X)

    def column_terms(self, X: pd.DataFrame) -> np.ndarray:
        """Sum a two-class model's terms by column. A pair counts in full for both."""
        reads = [np.isin(range(X.shape[1]), f) for f in self.model_.term_features_]
        return self.model_.eval_terms(self.prepare(X)) @ np.array(reads)

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        from interpret.glassbox import ExplainableBoostingClassifier

        model = ExplainableBoostingClassifier(n_jobs=torch.get_num_threads())
        return model.fit(self.prepare(X), y)


class TabNet(Peer):
    """pytorch-tabnet with embedded categories, stopped early on held-out rows.

    Gaps get no flag columns, which made it worse on Heart Disease's validation rows.
    """

    requires = ("pytorch-tabnet", "torch")

    def __init__(
        self,
        *,
        patience: int = 10,
        max_epochs: int = 200,
        min_batches: int = 8,
        flag_gaps: bool = False,
    ) -> None:
        self.patience = patience
        self.max_epochs = max_epochs
        self.min_batches = min_batches
        self.flag_gaps = flag_gaps

    def prepare(self, X: pd.DataFrame) -> np.ndarray:
        encoded = self.encoder_.transform(_as_text(X)).astype(np.float32)
        encoded[:, : len(self.levels_)] += 1  # an unseen level, -1, gets embedding 0
        return encoded

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        from pytorch_tabnet.tab_model import TabNetClassifier

        text = _as_text(X)
        self.levels_ = [text[name].nunique() + 1 for name in categorical_columns(X)]
        self.encoder_ = _encoder(text, _ordinal(), self.flag_gaps).fit(text)
        X_fit, X_val, y_fit, y_val = _hold_out(self.prepare(X), y)
        # TabNet drops an incomplete batch, so at its default of 1,024 rows it
        # would take few steps on a small table, or none.
        batch_size = min(1024, 2 ** int(np.log2(max(len(y_fit) / self.min_batches, 2))))
        with torch.random.fork_rng(), contextlib.redirect_stdout(io.StringIO()):
            model = TabNetClassifier(
                cat_idxs=list(range(len(self.levels_))),
                cat_dims=self.levels_,
                device_name="cpu",
                verbose=0,
            )
            model.fit(
                X_fit,
                y_fit,
                eval_set=[(X_val, y_val)],
                eval_metric=["logloss"],
                max_epochs=self.max_epochs,
                patience=self.patience,
                batch_size=batch_size,
                virtual_batch_size=min(128, batch_size),
                compute_importance=False,
            )
        return model


class MLP(Peer):
    """A two-layer skorch network on all the columns, encoded as for `Logistic`."""

    requires = ("skorch", "torch")

    def __init__(
        self, *, width: int = 128, dropout: float = 0.1, patience: int = 10
    ) -> None:
        self.width = width
        self.dropout = dropout
        self.patience = patience

    def prepare(self, X: pd.DataFrame) -> np.ndarray:
        return self.encoder_.transform(X).astype(np.float32)

    def _fit(self, X: pd.DataFrame, y: np.ndarray) -> Any:
        self.encoder_ = _encoder(X, OneHotEncoder(handle_unknown="ignore")).fit(X)
        encoded = self.prepare(X)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers: list[torch.nn.Module] = []
            for n_inputs in (encoded.shape[1], self.width):
                layers += [
                    torch.nn.Linear(n_inputs, self.width),
                    torch.nn.ReLU(),
                    torch.nn.Dropout(self.dropout),
                ]
            layers.append(torch.nn.Linear(self.width, len(self.classes_)))
            net = NeuralNetClassifier(
                torch.nn.Sequential(*layers),
                criterion=torch.nn.CrossEntropyLoss,
                optimizer=torch.optim.AdamW,
                lr=1e-3,
                max_epochs=200,
                iterator_train__shuffle=True,
                train_split=ValidSplit(HELD_OUT, stratified=True, random_state=0),
                callbacks=[EarlyStopping(patience=self.patience, load_best=True)],
                verbose=0,
            )
            return net.fit(encoded, y.astype(np.int64))


PEERS: dict[str, Factory] = {
    "catboost": CatBoost,
    "ebm": EBM,
    "hgb": HistGradientBoosting,
    "logistic": Logistic,
    "mlp": MLP,
    "tabnet": TabNet,
}

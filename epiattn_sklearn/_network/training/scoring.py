"""Let skorch's scoring callbacks score an ensemble."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import check_scoring, get_scorer
from skorch import NeuralNet
from skorch.callbacks import BatchScoring, Callback, EpochScoring
from skorch.utils import to_numpy

from ..._glm.objectives import Classes, Objective, Prediction
from ..modules.base import Output
from .batches import Batch, OwnRows


class Scorer(Callback):
    """Take the place of a scoring callback's scorer, and gather what it scores.

    It must run before that callback. A row is predicted only by the members that
    weigh it, since the others may have trained on a held-out row.
    """

    def __init__(
        self, callback: EpochScoring | BatchScoring, objective: Objective
    ) -> None:
        scoring = callback.initialize().scoring_
        is_function = callable(scoring) and not _is_sklearns(scoring)
        if not isinstance(objective, Prediction) and not is_function:
            raise ValueError(
                f"{type(callback).__name__}({callback.name_!r}) scores predictions, "
                "but an encoder makes none. Pass a function (net, X, y) that scores "
                "net.transform(X), or watch 'valid_loss'."
            )
        self.scoring, self.extract = get_scorer(scoring), callback.target_extractor
        self.on_train = callback.on_train
        self.each_batch = isinstance(callback, BatchScoring)
        callback.set_params(scoring=self, name=callback.name_, use_caching=False)

    def on_epoch_begin(self, net: NeuralNet, **epoch: Any) -> None:
        """Forget the last epoch."""
        rows = epoch["dataset_train" if self.on_train else "dataset_valid"]
        self.own_rows_ = isinstance(rows, OwnRows)
        self.parts_: list[tuple[np.ndarray, np.ndarray]] = []

    def on_batch_end(self, net: NeuralNet, **step: Any) -> None:
        """Keep the batch's predictions and targets."""
        if step["training"] == self.on_train:
            if self.each_batch:
                self.parts_.clear()
            self.parts_ += _predictions(
                net, step["y_pred"], step["batch"], self.own_rows_
            )

    def __call__(self, net: NeuralNet, X: Any, y: Any) -> Any:
        """Score the rows gathered."""
        predictions, target = map(np.concatenate, zip(*self.parts_, strict=True))
        model = _stand_in(net)
        if self.extract is to_numpy:
            y = model.decode(target)
        else:
            y = self.extract(torch.from_numpy(target))
        return check_scoring(model, self.scoring)(model, predictions, y)


def _is_sklearns(scoring: Any) -> bool:
    return type(scoring).__module__.startswith("sklearn.")


def _predictions(
    net: NeuralNet, output: Output, batch: Batch, own_rows: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield predictions and targets, for each set of members that share rows."""
    outputs = output.logits.detach().cpu().double().numpy()
    weighs, target = batch[0]["weight"].numpy() > 0, batch[1].numpy()
    if not isinstance(net.objective, Prediction):
        yield outputs[0, 0].T, target[..., 0].ravel()
        return
    if own_rows:
        teams = np.eye(weighs.shape[1], dtype=bool)
        shares = [(teams[m], own, target[own, m]) for m, own in enumerate(weighs.T)]
    else:
        teams, team = np.unique(weighs, axis=0, return_inverse=True)
        masks = team.ravel() == np.arange(len(teams))[:, None]
        shares = [(t, rows, target[rows]) for t, rows in zip(teams, masks, strict=True)]
    link_first = net.module_.live.link_first
    for members, rows, truth in shares:
        if rows.any():
            draws = np.concatenate(outputs[:, members][..., rows])
            yield net.objective.predict(draws, link_first=link_first), truth


class _StandIn(BaseEstimator):
    """The net as a scorer sees it. Its X holds the predictions, already made."""

    def __init__(self, net: NeuralNet) -> None:
        self.net = net

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "net":
            raise AttributeError(name)
        return getattr(self.net, name)

    def decode(self, target: np.ndarray) -> np.ndarray:
        return target


class _Encoder(_StandIn):
    def transform(self, X: np.ndarray) -> np.ndarray:
        return X


class _Regressor(RegressorMixin, _StandIn):
    def decode(self, target: np.ndarray) -> np.ndarray:
        return np.asarray(self.net.objective.decode(target.astype(float)))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class _Classifier(ClassifierMixin, _StandIn):
    @property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.net.objective.classes)

    def decode(self, target: np.ndarray) -> np.ndarray:
        return np.asarray(self.classes_[target])

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.decode(X.argmax(axis=1))


def _stand_in(net: NeuralNet) -> _StandIn:
    if isinstance(net.objective, Classes):
        return _Classifier(net)
    return _Regressor(net) if isinstance(net.objective, Prediction) else _Encoder(net)

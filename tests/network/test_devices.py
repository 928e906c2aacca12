"""Devices. Without a GPU, the "meta" device stands in for what it can."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError
from torch.overrides import TorchFunctionMode

from epiattn_sklearn import (
    EpiAttentionClassifier,
    SelfEpiAttentionSurvival,
    SequenceAttentionClassifier,
    SiameseEpiAttentionEncoder,
    UncertaintyAttentionClassifier,
)
from epiattn_sklearn._estimators.base import read_batches
from epiattn_sklearn._network.training import Rows
from tests.common import (
    CLASSIFIERS,
    VARIANTS,
    assert_identical,
    loans,
    quick,
)
from tests.quantities import REGRESSORS

X, y, _ = loans(100)
N_STEPS = 4
PRESENT = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
GPUS = [
    pytest.param(name, marks=pytest.mark.skipif(not found, reason=f"no {name} device"))
    for name, found in PRESENT.items()
]
ABSENT = ["cuda:63", "mps:1", *(name for name in PRESENT if not PRESENT[name])]


@pytest.mark.parametrize("device", ABSENT)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_an_absent_device(method, device):
    model = quick(device=device)
    with pytest.raises(ValueError, match=f"'{device}' is not available.*device='cpu'"):
        getattr(model, method)(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("device", ["gpu", "CUDA", "meta", "", None, ["cpu"]])
def test_an_unknown_device(device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda'"):
        quick(device=device).fit(X, y)


class AsOnAGpu(TorchFunctionMode):
    """Fail on a CPU tensor among a device's, and on what MPS cannot do."""

    n_calls = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.__int__ and args[0].is_meta:
            # A real device can report the length of the longest sequence.
            return N_STEPS
        if func is torch.nn.functional.softplus:
            assert args[0].is_contiguous()
        result = func(*args, **(kwargs or {}))
        values = [*args, *(kwargs or {}).values(), result]
        flat = [v for a in values for v in (a if isinstance(a, list | tuple) else [a])]
        tensors = [v for v in flat if isinstance(v, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            self.n_calls += 1
            assert all(tensor.dtype != torch.float64 for tensor in tensors), func
            if func is not torch.Tensor.to:
                assert all(t.is_meta or t.ndim == 0 for t in tensors), func
        return result


@pytest.mark.parametrize(
    ("cls", "arguments"),
    [
        *[(cls, {}) for cls in CLASSIFIERS],
        (EpiAttentionClassifier, {"architecture": "paper"}),
        (
            EpiAttentionClassifier,
            {"feature_columns": [0, 2], "context_columns": [2, 3]},
        ),
        *[
            (UncertaintyAttentionClassifier, {"variant": v, "monotonic_cst": {0: 1}})
            for v in VARIANTS
        ],
    ],
    ids=lambda v: getattr(v, "__name__", str(v)),
)
def test_a_training_step_stays_on_its_device_in_float32(cls, arguments):
    labels = y if arguments else X.age.to_numpy() % 3
    model = quick(cls, max_iter=1, **arguments).fit(X, labels)
    step_on_meta(model, X[:8], labels[:8])


@pytest.mark.parametrize(
    "arguments",
    [{"architecture": "paper"}, *({"variant": v} for v in VARIANTS)],
    ids=str,
)
def test_so_does_a_step_of_the_sequence_network(arguments):
    sequences = np.random.default_rng(0).normal(size=(len(y), N_STEPS, 3))
    model = quick(SequenceAttentionClassifier, max_iter=1, **arguments)
    step_on_meta(model.fit(sequences, y), sequences[:8], y[:8])


def test_so_does_a_step_of_the_encoder():
    encoder = SiameseEpiAttentionEncoder(max_iter=1, random_state=0).fit(X, y)
    labels_and_blocks = np.array([[[label, 0]] * 2 for label in (0, 1, 0, 1)])
    step_on_meta(encoder, X[:8], labels_and_blocks)


def step_on_meta(model, rows, labels):
    inputs = model._model.training_inputs(next(read_batches(model, rows)[1]))
    inputs = Rows(inputs, labels, np.ones((8, 2))).inputs
    batch = {name: tensor.to("meta") for name, tensor in inputs.items()}
    target, weight = torch.tensor(labels).to("meta"), batch.pop("weight")
    network = copy.deepcopy(model._model.network)
    score, watch = model._objective().loss, model._objective().validation_loss
    network.thaw()
    network.to("meta")
    with AsOnAGpu() as mode:
        watch(network.eval()(**batch).logits, target, weight, network.likelihood_floor)
        output = network.train()(**batch, generator=torch.Generator())
        loss = score(output.logits, target, weight) + output.penalty + network.prior()
    loss.backward()
    assert mode.n_calls > 20
    assert {p.grad.device.type for p in network.parameters() if p.grad is not None} == {
        "meta"
    }


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("cls", CLASSIFIERS)
def test_on_real_hardware(cls, device, rows, reopen):
    train, labels, _ = loans(2000)
    found, expected = (
        quick(cls, device=name, max_iter=10, monotonic_cst={"debt": 1})
        .fit(train, labels)
        .partial_fit(train, labels)
        .partial_fit(train, labels)
        for name in (device, "cpu")
    )
    # All noise is drawn on the CPU, so only rounding sets the two apart.
    assert abs(found.predict_proba(rows) - expected.predict_proba(rows)).mean() < 0.03
    assert_identical(reopen(found), found, rows)
    sweep = rows.iloc[[0] * 50].assign(debt=np.linspace(-3, 3, 50))
    assert np.diff(found.predict_proba(sweep)[:, 1]).min() > -1e-9


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "tweedie"])
@pytest.mark.parametrize("cls", REGRESSORS)
def test_a_screened_regressor_with_an_offset_on_real_hardware(cls, loss, device):
    train, labels, _ = loans(1000)
    noise = np.random.default_rng(1).normal(size=(40, 1000))
    train = train.assign(**{f"noise {i}": column for i, column in enumerate(noise)})
    train["base"] = train.debt / 10
    found, expected = (
        quick(cls, device=name, loss=loss, offset_column="base", max_iter=5)
        .fit(train, labels + np.exp(train.debt / 2))
        .predict(train)
        for name in (device, "cpu")
    )
    assert abs(found - expected).mean() < 0.03


@pytest.mark.parametrize("device", GPUS)
@pytest.mark.parametrize(
    ("cls", "method"),
    [
        (SelfEpiAttentionSurvival, "predict"),
        (SequenceAttentionClassifier, "predict_proba"),
        (SiameseEpiAttentionEncoder, "transform"),
    ],
)
def test_the_other_estimators_on_real_hardware(cls, method, device):
    train, target, risk = loans(500)
    rng = np.random.default_rng(1)
    if cls is SelfEpiAttentionSurvival:
        days = rng.exponential(1 / risk)
        target = pd.DataFrame({"event": days < 3, "time": days.clip(max=3)})
    if cls is SequenceAttentionClassifier:
        train = rng.normal(size=(500, N_STEPS, 3)) + target[:, None, None]
    found, expected = (
        getattr(cls(device=name, max_iter=3, random_state=0).fit(train, target), method)
        for name in (device, "cpu")
    )
    found, expected = np.asarray(found(train)), np.asarray(expected(train))
    assert abs(found - expected).mean() < 0.1 * expected.std()

import numpy as np
import pytest
import torch
from scipy.signal import correlate
from scipy.special import expit

from epiattn_sklearn.nn import SpatialAttention

VARIANTS = ["ua", "independent", "stochastic", "deterministic"]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def make(variant="ua", dropout=0.0, **options):
    """A layer with no weight left at a special starting value, and a map for it."""
    generator = seeded()
    layer = SpatialAttention(
        3,
        variant=variant,
        hidden_channels=4,
        dropout=dropout,
        generator=generator,
        **options,
    )
    for parameter in layer.double().requires_grad_(False).parameters():
        parameter.normal_(0, 0.2, generator=generator)
    return layer, torch.randn(2, 3, 5, 4, generator=generator).double()


def paper_moments(layer, x):
    """The logit's mean and standard deviation, from the paper's equations."""
    hidden = x.numpy()
    for weight, bias in zip(layer.weights, layer.biases, strict=True):
        padded = np.pad(hidden, [(0, 0), (0, 0), (1, 1), (1, 1)])
        maps = [correlate(padded, w[None], "valid")[:, 0] for w in weight.numpy()]
        logits = np.stack(maps, axis=1) + bias.numpy()[:, None, None]
        hidden = np.maximum(logits, 0)
    independent = layer.gate.variant == "independent"
    scale = layer.gate.scale.numpy() if independent else logits[:, -1]
    return logits[:, 0], np.logaddexp(0, scale)


@pytest.mark.parametrize("variant", VARIANTS)
def test_evaluation_mode_multiplies_by_the_noiseless_attention(variant):
    layer, x = make(variant, dropout=0.5)
    mean, _ = paper_moments(layer, x)
    attention = mean if variant in ("ua", "independent") else expit(mean)
    np.testing.assert_allclose(layer.eval()(x), attention[:, None] * x.numpy())


@pytest.mark.parametrize("variant", ["ua", "independent"])
def test_a_gaussian_draw_follows_the_equation(variant):
    layer, x = make(variant)
    mean, std = paper_moments(layer, x)
    noise = torch.randn(mean.shape, generator=seeded(1)).numpy()
    expected = (mean + std * noise)[:, None] * x.numpy()
    np.testing.assert_allclose(layer(x, generator=seeded(1)), expected)


def test_a_squash_applies_after_the_noise():
    (plain, x), (squashed, _) = make(), make(squash=torch.sigmoid)
    logits, weights = (m.attention(x, generator=seeded()) for m in (plain, squashed))
    np.testing.assert_allclose(weights, expit(logits.numpy()))


@pytest.mark.parametrize("variant", VARIANTS)
def test_mean_and_spread_are_those_of_the_distribution(variant):
    layer, x = make(variant)
    mean, std = paper_moments(layer, x)
    if variant in ("stochastic", "deterministic"):
        mean = expit(mean)
        std = np.sqrt(mean * (1 - mean)) * (variant == "stochastic")
    # 200 copies of 20 draws cost less than 4,000 draws.
    found = layer.eval().mean_and_std(
        x.repeat(200, 1, 1, 1), n_draws=20, generator=seeded()
    )
    means, stds = (moment.unflatten(0, (200, 2)) for moment in found)
    np.testing.assert_allclose(means.mean(0), mean, atol=0.06)
    np.testing.assert_allclose(stds.square().mean(0).sqrt(), std, 0.05, 1e-12)
    assert not layer.training


def test_dropout_alone_spreads_the_deterministic_variant():
    layer, x = make("deterministic", dropout=0.3)
    assert layer.eval().mean_and_std(x, generator=seeded())[1].min() > 1e-3


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_weight_learns_and_a_generator_decides_everything(variant):
    before, outputs = torch.get_rng_state(), []
    for _ in range(2):
        layer = SpatialAttention(3, variant=variant, generator=seeded())
        outputs.append(layer(make()[1].float(), generator=seeded()))
    outputs[1].sum().backward()
    assert all(parameter.grad.any() for parameter in layer.parameters())
    assert torch.equal(*outputs)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SpatialAttention(0), "at least 1, got 0"),
        (lambda: SpatialAttention(3, squash="sigmoid"), "squash must be"),
        (lambda: SpatialAttention(3, dropout=1), "dropout must be"),
        (lambda: SpatialAttention(3, variant="ua+"), "variant must be one of"),
        (lambda: make()[0](torch.ones(2, 4, 5, 5)), r"\(rows, 3, height, width\)"),
        (lambda: make()[0](torch.ones(3, 3, 3)), r"got \(3, 3, 3\)"),
        (lambda: make()[0].mean_and_std(make()[1], n_draws=1), "at least 2"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()

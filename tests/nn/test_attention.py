"""The layers against the papers' equations, written out row by row in NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax
from scipy.stats import norm

from epiattn_sklearn.nn import EpiAttention, GaussianGate, SelfEpiAttention


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def scrambled(layer):
    """Give every weight a large random value, so that no term can hide."""
    generator = seeded(1)
    for weight in layer.double().parameters():
        weight.data = torch.randn(weight.shape, generator=generator).double()
    return layer


def draw(*shape, seed=2):
    return torch.randn(shape, generator=seeded(seed)).double()


def scores(layer, x, context, own=None, member=0):
    """q_j . k_j / d_k for one row: (features, keys of each feature)."""
    w = {name: p.detach().numpy()[member] for name, p in layer.named_parameters()}
    x, context = x.reshape(len(x), -1), context.reshape(len(context), -1)
    result = []
    for j in range(len(x)):
        q = w["query_weight"][j] @ x[j] + w["query_bias"][j, :, 0]
        seen = [c for c in range(len(context)) if own is None or own[j] != c]
        hidden = sum(w["hidden_weight"][c] @ context[c] for c in seen)
        hidden = np.maximum(hidden + w["hidden_bias"][:, 0], 0)
        keys = w["key_weight"][j] @ hidden + w["key_bias"][j, :, 0]
        result.append([q @ k / len(q) for k in keys.reshape(-1, len(q))])
    return np.array(result)


def test_epi_vector_is_attention_times_x():
    layer = scrambled(EpiAttention(5, 3, key_dim=7))
    x, context = draw(6, 5), draw(6, 3, seed=3)
    rows = zip(x.numpy(), context.numpy(), strict=True)
    expected = np.array([expit(scores(layer, *row))[:, 0] for row in rows])
    np.testing.assert_allclose(layer.attention(x, context).detach(), expected)
    np.testing.assert_allclose(layer(x, context).detach(), expected * x.numpy())


def test_self_attention_leaves_each_embedded_feature_out_of_its_key():
    layer = scrambled(SelfEpiAttention(4, embedding_dim=3))
    x = draw(6, 4, 3)
    expected = np.array([expit(scores(layer, r, r, range(4))) for r in x.numpy()])
    np.testing.assert_allclose(layer(x).detach(), expected * x.numpy())


def test_members_gates_and_partly_shared_context():
    own = [2, None, 0]
    layer = scrambled(EpiAttention(3, 4, n_members=3, n_gates=2, own_context=own))
    x, context = draw(5, 3), draw(5, 4, seed=3)
    expected = [
        np.mean([expit(scores(layer, *row, own, m)) for m in range(3)], axis=(0, 2))
        for row in zip(x.numpy(), context.numpy(), strict=True)
    ]
    np.testing.assert_allclose(layer.attention(x, context).detach(), expected)


def test_gaussian_gate_in_a_layer_takes_its_scale_from_a_second_key():
    layer = scrambled(EpiAttention(3, 2, gate=GaussianGate()))
    x, context, noise = draw(3), draw(2, seed=3), draw(8, 1, 3, 1, 1, seed=4)
    queries = layer.queries(x.view(1, 3, 1, 1))
    drawn = layer.attend(queries, layer.keys(context.view(1, 2, 1, 1)), noise)
    mean, scale = scores(layer, x.numpy(), context.numpy()).T
    expected = expit(mean + np.log1p(np.exp(scale)) * noise.squeeze().numpy())
    np.testing.assert_allclose(drawn.detach().squeeze(), expected)


def test_a_dropout_mask_removes_hidden_units():
    layer = scrambled(SelfEpiAttention(3, hidden_dim=4))
    context = draw(1, 3, 1, 5)
    masks = torch.ones(2, 1, 3, 4).double()
    masks[1, ..., 0] = 0
    both = layer.keys(context, masks)
    torch.testing.assert_close(both[:1], layer.keys(context))
    layer.key_weight.data[..., 0] = 0
    torch.testing.assert_close(both[1:], layer.keys(context))


def test_gate_variants():
    mean, scale, noise = draw(3, 4), draw(3, 4, seed=3), draw(3, 4, seed=4)
    m, s, e = mean.numpy(), scale.numpy(), noise.numpy()
    expected = {
        "ua": expit(m + np.log1p(np.exp(s)) * e),
        "independent": expit(m + np.log(2) * e),
        "stochastic": norm.cdf(e) < expit(m),
        "deterministic": expit(m),
    }
    for variant, attention in expected.items():
        found = GaussianGate(variant).double()(mean, scale, noise=noise)
        np.testing.assert_allclose(found.detach(), attention, err_msg=variant)
    over_time = GaussianGate("deterministic", squash=torch.nn.Softmax(dim=1))
    np.testing.assert_allclose(over_time(mean), softmax(m, axis=1))


def test_gate_draws_have_the_stated_distribution_in_training_only():
    mean, scale = torch.full((40_000,), 0.7), torch.full((40_000,), 1.0)
    gate = GaussianGate(squash=None)
    drawn = gate(mean, scale, generator=seeded())
    assert drawn.mean() == pytest.approx(0.7, abs=0.03)
    assert drawn.std() == pytest.approx(np.log1p(np.e), abs=0.03)
    assert torch.equal(gate.eval()(mean, scale), mean)
    coins = GaussianGate("stochastic")(mean, generator=seeded())
    assert coins.unique().tolist() == [0, 1]
    assert coins.mean() == pytest.approx(expit(0.7), abs=0.01)


@pytest.mark.parametrize("variant", ["ua", "independent", "stochastic"])
def test_every_weight_of_a_network_round_the_layer_gets_a_gradient(variant):
    layer = SelfEpiAttention(4, gate=GaussianGate(variant), generator=seeded())
    network = torch.nn.Sequential(layer, torch.nn.Linear(4, 1))
    network(draw(32, 4).float()).square().sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())


def test_errors_give_the_expected_and_the_found():
    with pytest.raises(ValueError, match=r"context .*\(rows, 3\), got \(2, 4\)"):
        EpiAttention(5, 3)(torch.ones(2, 5), torch.ones(2, 4))
    with pytest.raises(ValueError, match="own_context"):
        EpiAttention(2, 3, own_context=[0, 3])
    with pytest.raises(ValueError, match="needs a scale"):
        GaussianGate()(torch.ones(2))
    with pytest.raises(ValueError, match="got 'gauss'"):
        GaussianGate("gauss")

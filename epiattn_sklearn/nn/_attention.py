"""Epi-Attention and Self-Epi-Attention."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from ._gate import GaussianGate, normal_parameter


class EpiAttention(nn.Module):
    """Weigh each feature by how well its query matches a key from the context.

    The attention on feature j is ``sigmoid(q_j(x_j) · k_j(context) / key_dim)``,
    and the layer returns the *epi-vector* ``attention * x``. A query is a linear
    function of its own feature alone. Keys come from a network with one hidden
    ReLU layer.

    Parameters
    ----------
    n_features : int
        Number of features.
    n_context : int
        Number of context elements.
    embedding_dim, context_embedding_dim : int, default=1
        Size of each feature, and of each context element, where they are vectors.
    key_dim : int, default=4
        Size of each query and key.
    hidden_dim : int, default=32
        Width of the key network.
    n_gates : int, default=1
        Keys for each feature. They share the hidden layer.
    n_members : int, default=1
        Independent copies of the layer, computed together. `attention` averages
        over members and gates; `attend` keeps them apart.
    own_context : sequence of int or None, optional
        For each feature, the context element that is that same feature, or None.
        That element is left out of the feature's key.
    gate : GaussianGate, optional
        Replaces the sigmoid. A ``"ua"`` gate gets its scale from a second key.
    generator : torch.Generator, optional
        Draws the initial weights.

    Examples
    --------
    >>> import torch
    >>> from epiattn_sklearn.nn import EpiAttention
    >>> layer = EpiAttention(n_features=6, n_context=3)
    >>> x, context = torch.ones(2, 6), torch.eye(3)[:2]
    >>> layer(x, context).shape
    torch.Size([2, 6])
    >>> bool(torch.equal(layer(x, context), layer.attention(x, context) * x))
    True
    """

    _own: Tensor
    _has_own: Tensor

    def __init__(
        self,
        n_features: int,
        n_context: int,
        *,
        embedding_dim: int = 1,
        context_embedding_dim: int = 1,
        key_dim: int = 4,
        hidden_dim: int = 32,
        n_gates: int = 1,
        n_members: int = 1,
        own_context: Sequence[int | None] | None = None,
        gate: GaussianGate | None = None,
        generator: Generator | None = None,
    ) -> None:
        super().__init__()
        own = [None] * n_features if own_context is None else list(own_context)
        if len(own) != n_features or not set(own) <= {None, *range(n_context)}:
            raise ValueError(
                f"own_context must hold, for each of the {n_features} features, None "
                f"or a context position below {n_context}, got {own}."
            )
        self.gate = GaussianGate("deterministic") if gate is None else gate
        self._n_gates = n_gates
        self._n_moments = 2 if self.gate.variant == "ua" else 1
        self._shares = any(position is not None for position in own)
        self._is_self = own == list(range(n_context))
        positions = torch.tensor([position or 0 for position in own])
        self.register_buffer("_own", positions, persistent=False)
        has_own = torch.tensor([position is not None for position in own])
        self.register_buffer("_has_own", has_own.view(-1, 1, 1), persistent=False)

        each = (n_members, n_features)
        n_keys = self._n_moments * n_gates * key_dim
        self.query_weight = normal_parameter(
            (*each, key_dim, embedding_dim), embedding_dim**-0.5, generator
        )
        self.query_bias = nn.Parameter(torch.ones(*each, key_dim, 1))
        self.hidden_weight = normal_parameter(
            (n_members, n_context, hidden_dim, context_embedding_dim),
            max(n_context * context_embedding_dim, 1) ** -0.5,
            generator,
        )
        self.hidden_bias = normal_parameter((n_members, hidden_dim, 1), 0.1, generator)
        # Small keys start every gate half open, where its gradient is largest.
        self.key_weight = normal_parameter(
            (*each, n_keys, hidden_dim), 0.3 * hidden_dim**-0.5, generator
        )
        self.key_bias = nn.Parameter(torch.zeros(*each, n_keys, 1))

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the epi-vector, shaped as `x`. Arguments are as in `attention`."""
        return _weigh(self.attention(x, context), x)

    def attention(self, x: Tensor, context: Tensor) -> Tensor:
        """Return the attention on each feature.

        Parameters
        ----------
        x : Tensor of shape (rows, n_features) or (rows, n_features, embedding_dim)
            The features.
        context : Tensor of shape (rows, n_context) or \
(rows, n_context, context_embedding_dim)
            The context.

        Returns
        -------
        Tensor of shape (rows, n_features)
            Weights between 0 and 1.
        """
        queries = self.queries(_rows_last(x, "x", self.query_weight))
        keys = self.keys(_rows_last(context, "context", self.hidden_weight))
        return self.attend(queries, keys).mean(dim=(0, 1, 3)).T

    def queries(self, x: Tensor) -> Tensor:
        """Compute the queries.

        This method, `keys` and `attend` are the steps of `attention`. They put
        rows last, which is the fast layout for many small matrix products.

        Parameters
        ----------
        x : Tensor of shape (n_members or 1, n_features, embedding_dim, rows)
            The features.

        Returns
        -------
        Tensor of shape (n_members, n_features, key_dim, rows)
            The queries.
        """
        return (self.query_weight @ x).add_(self.query_bias)

    def keys(self, context: Tensor, masks: Tensor | None = None) -> Tensor:
        """Compute the keys.

        Parameters
        ----------
        context : Tensor of shape (n_members or 1, n_context, \
context_embedding_dim, rows)
            The context.
        masks : Tensor of shape (draws, n_members, n_features, hidden_dim), optional
            Dropout masks for the hidden layer, the same for every row.

        Returns
        -------
        Tensor of shape (draws, n_members, n_features, moments, n_gates, key_dim, rows)
            The keys. There are two moments, mean and scale, under a ``"ua"`` gate
            and one otherwise. Without `masks` there is one draw.
        """
        n_members, n_features, key_dim, _ = self.query_bias.shape
        stacked = self.hidden_weight.transpose(1, 2).flatten(2)
        hidden = (stacked @ context.flatten(1, 2)).add_(self.hidden_bias)

        # Masking the weights costs nothing per row.
        weight = self.key_weight.unsqueeze(2)
        if masks is not None:
            weight = weight * masks.permute(1, 2, 0, 3).unsqueeze(3)
        if self._shares:
            hidden = self._minus_own_share(context).add_(hidden.unsqueeze(1))
            keys = weight.flatten(2, 3) @ hidden.relu_()
        else:
            keys = weight.flatten(1, 3) @ hidden.relu_()
        n_draws, n_rows = weight.shape[2], context.shape[-1]
        keys = keys.view(n_members, n_features, n_draws, weight.shape[3], n_rows)
        keys = keys + self.key_bias.unsqueeze(2)
        return keys.unflatten(3, (self._n_moments, self._n_gates, key_dim)).movedim(
            2, 0
        )

    def attend(
        self, queries: Tensor, keys: Tensor, noise: Tensor | None = None
    ) -> Tensor:
        """Match queries with keys and pass the scores through the gate.

        Parameters
        ----------
        queries, keys : Tensor
            As `queries` and `keys` return them. Their row axes broadcast.
        noise : Tensor, optional
            Standard normal noise for the gate, which broadcasts against the result.

        Returns
        -------
        Tensor of shape (draws, n_members, n_features, n_gates, rows)
            The attention.
        """
        scaled = queries / queries.shape[2]
        scores = (keys * scaled[:, :, None, None]).sum(dim=5)
        if self._n_moments == 1:
            return self.gate(scores.squeeze(3), noise=noise)
        return self.gate(*scores.unbind(3), noise=noise)

    def _minus_own_share(self, context: Tensor) -> Tensor:
        """Return what cancels each feature's own part of the summed hidden layer."""
        if self._is_self:
            return -self.hidden_weight @ context
        weight = self.hidden_weight[:, self._own] * self._has_own
        return -weight @ context[:, self._own]


class SelfEpiAttention(EpiAttention):
    """Weigh each feature by a key from all the other features.

    This is `EpiAttention` with the row as its own context. Feature j is left out of
    its own key, at a cost that is linear in the number of features.

    Parameters
    ----------
    n_features : int
        Number of features.
    embedding_dim, key_dim, hidden_dim, n_gates, n_members, gate, generator
        As in `EpiAttention`.

    Examples
    --------
    >>> import torch
    >>> from epiattn_sklearn.nn import SelfEpiAttention
    >>> network = torch.nn.Sequential(SelfEpiAttention(30), torch.nn.Linear(30, 1))
    >>> network(torch.ones(4, 30)).shape
    torch.Size([4, 1])
    """

    def __init__(
        self,
        n_features: int,
        *,
        embedding_dim: int = 1,
        key_dim: int = 4,
        hidden_dim: int = 32,
        n_gates: int = 1,
        n_members: int = 1,
        gate: GaussianGate | None = None,
        generator: Generator | None = None,
    ) -> None:
        super().__init__(
            n_features,
            n_features,
            embedding_dim=embedding_dim,
            context_embedding_dim=embedding_dim,
            key_dim=key_dim,
            hidden_dim=hidden_dim,
            n_gates=n_gates,
            n_members=n_members,
            own_context=range(n_features),
            gate=gate,
            generator=generator,
        )

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Return the epi-vector, shaped as `x`."""
        return _weigh(self.attention(x), x)

    def attention(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """Return the attention, (rows, n_features), as `EpiAttention` with x twice."""
        return super().attention(x, x)


def _weigh(attention: Tensor, x: Tensor) -> Tensor:
    return attention * x if x.ndim == 2 else attention.unsqueeze(2) * x


def _rows_last(values: Tensor, name: str, weight: Tensor) -> Tensor:
    """Check `values` against the weight that reads it, and move its rows last."""
    _, count, _, size = weight.shape
    vectors = values.unsqueeze(2) if values.ndim == 2 else values
    if vectors.shape[1:] != (count, size):
        expected = f"(rows, {count})" if size == 1 else f"(rows, {count}, {size})"
        raise ValueError(
            f"{name} must have shape {expected}, got {tuple(values.shape)}."
        )
    return vectors.permute(1, 2, 0).unsqueeze(0)

"""RETAIN with random attention, the network of the sequence classifier.

    logit = intercept + sum_t alpha_t * w'(beta_t * v_t),    v_t = sum_k V_k x_tk

A focused design adds w'(g * m), where m embeds the row's last, lowest and highest
readings, and g = sum_t min(alpha_t, 1 / steps) * beta_t.

Steps arrive latest first and padding last, so the LSTMs read time in reverse and
never see padding before a real step.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from ...nn import GaussianGate
from ...nn._gate import dropout_mask, normal_parameter, paired_normal, softplus
from .base import Network, Noise, Output

_BATCH_ELEMENTS = 2**20
#: An LSTM's states start small, and gates that read them alone learn few interactions.
_OVERVIEW_GAIN = 1.5
#: The penalty on a cue levels off from this size, so that a real one can be sharp.
_CUE = 0.1


@dataclass(frozen=True)
class Design:
    """The sizes and penalties of the network."""

    variant: str = "ua"
    n_members: int = 4
    #: The width of the embedding and of each LSTM.
    width: int = 8
    #: Whether x_tk holds, beside the value, a bend, two flags and marks on a variable's
    #: last, lowest and highest readings, and the gates see the row's mean of v_t.
    rich: bool = True
    #: Doubled, the flag of a fresh reading varies about as much as a score, and is
    #: penalised no more.
    fresh_gain: float = 2.0
    #: Whether a step's own scores and extremes move its attention, and the marks have
    #: one gate for the whole row. Under a step's gate, a marked reading can stand in
    #: for attention, which then stays even and credits the wrong cells.
    focused: bool = True
    #: The gates' first scale, before the softplus.
    first_scale: float = -2.0
    dropout: float = 0.3
    #: The share of a row's variables that a training step hides.
    variable_dropout: float = 0.2
    #: All are divided by the number of training rows.
    weight_prior: float = 2.0
    variable_prior: float = 4.0
    cue_prior: float = 12.0
    #: Draws for each member at prediction.
    n_draws: int = 8
    #: The fixed draws cover this many steps, and then repeat.
    period: int = 1


TUNED = Design()
PAPER = Design(
    n_members=1,
    rich=False,
    focused=False,
    first_scale=-1.0,
    variable_dropout=0.0,
    weight_prior=4.0,
    variable_prior=0.0,
)


class Pass(NamedTuple):
    """What a forward pass computes. Draws is 1 where nothing is random."""

    #: (rows, steps, channels, variables).
    x: Tensor
    #: (draws, members, rows, steps, 1), and 0 on padding.
    alpha: Tensor
    #: (draws, members, rows, steps, width).
    beta: Tensor
    #: (draws, members, outputs, rows).
    logits: Tensor
    #: (draws, members, rows, 1, width) a focused design's gate on the marks.
    mark_gate: Tensor | None


class Retain(Network):
    """An ensemble in which two LSTMs attend to the steps and to the variables."""

    def __init__(
        self, n_variables: int, design: Design, n_outputs: int, generator: Generator
    ) -> None:
        super().__init__()
        self.design, self.n_outputs = design, n_outputs
        members, width = design.n_members, design.width
        channels = 8 if design.rich else 1
        self.embedding = normal_parameter(
            (channels, n_variables, members, width),
            0.5 * (channels * n_variables) ** -0.5,
            generator,
        )
        self.readers = nn.ModuleList(
            _lstm(width, generator) for _ in range(2 * members)
        )
        # Each head gives a mean and a scale.
        self.alpha_weight = normal_parameter((members, width, 2), 0.1, generator)
        self.beta_weight = normal_parameter((members, width, 2 * width), 0.1, generator)
        # With beta open from the start, training begins near a linear model.
        scale = design.first_scale
        self.alpha_bias = nn.Parameter(_filled((members, 1, 1), 1, 0.0, scale))
        self.beta_bias = nn.Parameter(_filled((members, 1, 1), width, 1.0, scale))
        self.output_weight = normal_parameter(
            (members, n_outputs, width), width**-0.5, generator
        )
        if design.rich:
            self.overview_weight = normal_parameter(
                (members, width, width), _OVERVIEW_GAIN * width**-0.5, generator
            )
            self.overview_bias = nn.Parameter(torch.zeros(members, 1, width))
        if design.focused:
            # Through an LSTM alone, attention is slow to find a step that stands out.
            self.cues = nn.Parameter(torch.zeros(4, n_variables, members, 1))
        self.intercept = nn.Parameter(torch.zeros(members, n_outputs, 1))
        if design.variant == "ua+":
            self.scale_weight = nn.Parameter(torch.zeros(members, n_outputs, width))
            self.scale_bias = nn.Parameter(torch.full_like(self.intercept, -1))

        variant = design.variant.removesuffix("+")
        self.alpha_gate = GaussianGate(
            variant, squash=_over_time, scale_shape=(members, 1, 1, 1)
        )
        self.beta_gate = GaussianGate(
            variant,
            squash=_tanh_as_probability if variant == "stochastic" else torch.tanh,
            scale_shape=(members, 1, 1, width),
        )
        self.keep_noise(self._draw(design.n_draws, 1, design.period, generator))

    @property
    def batch_cells(self) -> int:
        """How many rows times steps to attend to at once, to stay within the cache."""
        design = self.design
        width = max(2 * design.width, self.embedding.shape[1] * self.n_outputs)
        return _BATCH_ELEMENTS // (design.n_draws * design.n_members * width)

    def forward(self, generator: Generator | None = None, **inputs: Tensor) -> Output:
        """Return the logits. The inputs are those of `run`."""
        batches = self.run(**inputs, generator=generator)
        return Output(torch.cat([done.logits for done in batches], dim=3))

    def run(
        self,
        score: Tensor,
        known: Tensor,
        fresh: Tensor,
        length: Tensor,
        generator: Generator | None = None,
    ) -> Iterator[Pass]:
        """Attend to rows whose steps run from the latest to the first.

        The LSTMs read all the rows together, since each of their steps has a fixed
        cost. The draws take far more memory, so outside training they are made for a
        few rows at a time, each batch a `Pass`.

        Parameters
        ----------
        score : (rows, steps, variables)
            Scaled values, and 0 where there is none.
        known, fresh : boolean (rows, steps, variables)
            Whether the variable has been read by this step, and in this step.
        length : (rows,)
            The steps before the padding.
        """
        design = self.design
        n_steps = max(int(length.max()), 1)
        score, known, fresh = (c[:, :n_steps].to(score) for c in (score, known, fresh))
        x = _channels(design, score, known, fresh, length)
        if self.training:
            noise = self._draw(1, len(x), n_steps, generator)
            if design.variable_dropout:
                shape = (len(x), 1, 1, x.shape[3])
                x = x * dropout_mask(shape, design.variable_dropout, generator).to(x)
        else:
            noise = self._noise_over(n_steps)

        # The marks grow with the length, so the LSTMs do not read them.
        v = _embed(x[:, :, :4], self.embedding[:4])
        each = v.unbind()
        states = [read(each[i // 2])[0] for i, read in enumerate(self.readers)]
        hidden = torch.stack(states).unflatten(0, (-1, 2)).unsqueeze(0)
        del states
        if design.rich:
            if design.focused:
                total = v.sum(dim=2) + self._marks(x)[:, :, 0]
            else:
                v = v + _embed(x[:, :, 4:], self.embedding[4:])
                total = v.sum(dim=2)
            mean = total / length.clamp(min=1)[:, None]
            overview = torch.baddbmm(self.overview_bias, mean, self.overview_weight)
            hidden = hidden + _OVERVIEW_GAIN * overview.tanh()[:, None, :, None]
        size = len(x) if self.training else max(1, self.batch_cells // n_steps)
        if size >= len(x):
            yield self._attend(x, v, hidden, length, noise)
            return
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            yield self._attend(
                x[rows], v[:, rows], hidden[:, :, :, rows], length[rows], noise
            )

    def _marks(self, x: Tensor) -> Tensor:
        """Embed the marks of all steps together, (members, rows, 1, width)."""
        return _embed(x[:, :, 4:].sum(dim=1, keepdim=True), self.embedding[4:])

    def _attend(
        self, x: Tensor, v: Tensor, hidden: Tensor, length: Tensor, noise: Noise
    ) -> Pass:
        """Gate the embeddings `v` by the LSTMs' states."""
        design, n_steps = self.design, x.shape[1]
        if noise.masks is not None:
            hidden = hidden * noise.masks
        for_alpha, for_beta = hidden.unbind(2)

        real = (torch.arange(n_steps, device=x.device) < length[:, None]).unsqueeze(2)
        alpha_noise = beta_noise = None
        if noise.gates is not None:
            alpha_noise, beta_noise = noise.gates[..., :1], noise.gates[..., 1:]
        mean, scale = _head(for_alpha, self.alpha_weight, self.alpha_bias)
        if design.focused:
            extremes = x[:, :, 6:] / length.clamp(min=1)[:, None, None, None]
            cued = torch.cat([x[:, :, :2], extremes], dim=2)
            # Dropout enlarges the scores that it keeps, and cues are learned on those.
            kept = 1 if self.training else 1 - design.variable_dropout
            mean = mean + _embed(cued, self.cues / kept)
        # Not minus infinity, which would give NaN in a row with no step at all.
        mean = mean.masked_fill(~real, -1e30)
        alpha = self.alpha_gate(mean, scale, noise=alpha_noise) * real
        mean, scale = _head(for_beta, self.beta_weight, self.beta_bias)
        beta = self.beta_gate(mean, scale, noise=beta_noise)
        if design.variant == "stochastic":
            beta = 2 * beta - 1

        attended, mark_gate = (beta * v * alpha).sum(dim=3), None
        if design.focused:
            # The more attention singles out a step, the less the marks count.
            even = 1 / length.clamp(min=1)[:, None, None].to(alpha)
            mark_gate = (alpha.minimum(even) * beta).sum(dim=3, keepdim=True) * even
            attended = attended + (mark_gate * self._marks(x)).squeeze(3)
        attended = attended.mT
        logits = self.output_weight @ attended + self.intercept
        if noise.logits is not None:
            scale = softplus(self.scale_weight @ attended + self.scale_bias)
            logits = logits + scale * noise.logits
        return Pass(x, alpha, beta, logits, mark_gate)

    def contributions(self, done: Pass) -> Tensor:
        """Return the terms, (draws * members, steps, variables, outputs, rows)."""
        gates = [done.alpha * done.beta] * len(self.embedding)
        if done.mark_gate is not None:
            gates[4:] = [done.mark_gate] * 4
        weights = torch.einsum("ckmw,mow->cmwok", self.embedding, self.output_weight)
        terms = sum(
            torch.einsum("dmrtw,mwok->dmrtok", gate, weight) * x.unsqueeze(2)
            for gate, weight, x in zip(gates, weights, done.x.unbind(2), strict=True)
        )
        return cast(Tensor, terms).flatten(0, 1).permute(0, 2, 4, 3, 1)

    def relevance(self, done: Pass) -> Tensor:
        """Return each draw's attention, (draws * members, rows, steps, variables).

        That is alpha times the mean size of beta, over the embedding's dimensions in
        proportion to what the variable sends through each to the output.
        """
        reach = self.embedding.norm(dim=0) * self.output_weight.norm(dim=1)
        share = F.normalize(reach, p=1, dim=2, eps=1e-300)
        opening = torch.einsum("dmrtw,kmw->dmrtk", done.beta.abs(), share)
        return (done.alpha * opening).flatten(0, 1).clamp(0, 1)

    def prior(self) -> Tensor | float:
        """Draw the embedding of a variable that does not help towards 0, as a whole.

        So too each of the weights by which a score draws attention.
        """
        design = self.design
        if not design.variable_prior:
            return 0.0
        sizes = (self.embedding.square().sum(dim=(0, 3)) + 1e-6).sqrt()
        total = design.variable_prior * sizes.sum()
        if design.focused:
            cues = (self.cues.square() + 1e-6).sqrt()
            total = total + design.cue_prior * _CUE * (cues / _CUE).log1p().sum()
        return total / design.n_members

    def parameter_groups(
        self, learning_rate: float, n_rows: int
    ) -> list[dict[str, Any]]:
        """Put the L2 penalty on the weights, and none on biases or learned scales."""
        decay = self.design.weight_prior / n_rows / self.design.n_members
        groups: dict[bool, list[Tensor]] = {True: [], False: []}
        for name, parameter in self.named_parameters():
            groups["weight" in name or name == "embedding"].append(parameter)
        return [
            {"params": group, "lr": learning_rate, "weight_decay": decay * decays}
            for decays, group in groups.items()
        ]

    def _noise_over(self, n_steps: int) -> Noise:
        """Return the draws that all rows share, counted back from their last steps."""
        masks, gates, logits = self.fixed_noise
        if gates is not None:
            steps = torch.arange(n_steps, device=gates.device) % self.design.period
            gates = gates[:, :, :, steps]
        return Noise(masks, gates, logits)

    def _draw(
        self, n_draws: int, n_rows: int, n_steps: int, generator: Generator | None
    ) -> Noise:
        design = self.design
        members, width = design.n_members, design.width
        masks = gates = logits = None
        if design.dropout:
            shape = (n_draws, members, 2, n_rows, 1, width)
            masks = dropout_mask(shape, design.dropout, generator)
        if design.variant != "deterministic":
            gates = paired_normal(
                n_draws, (members, n_rows, n_steps, 1 + width), generator
            )
        if design.variant == "ua+":
            logits = paired_normal(
                n_draws, (members, self.n_outputs, n_rows), generator
            )
        device = self.intercept.device
        return Noise(
            *(n if n is None else n.to(device) for n in (masks, gates, logits))
        )


def _lstm(width: int, generator: Generator) -> nn.LSTM:
    # Built on the CPU, it would draw its weights from torch's global generator.
    lstm = nn.LSTM(width, width, batch_first=True, device="meta")
    lstm.to_empty(device="cpu")
    for parameter in lstm.parameters():
        nn.init.uniform_(parameter, -(width**-0.5), width**-0.5, generator=generator)
    return lstm


def _channels(
    design: Design, score: Tensor, known: Tensor, fresh: Tensor, length: Tensor
) -> Tensor:
    """Return x, (rows, steps, channels, variables). The flags come as 0 and 1."""
    if not design.rich:
        return score.unsqueeze(2)

    def marked(key: Tensor) -> Tensor:
        """Keep the readings with the least `key`, as an equal share for each."""
        key = key.masked_fill(fresh == 0, torch.inf)
        mark = fresh * (key == key.amin(dim=1, keepdim=True))
        # Under even attention they then count as one, whatever the row's length.
        share = length[:, None, None] / mark.sum(dim=1, keepdim=True).clamp(min=1)
        return score * mark * share

    last, lowest, highest = marked(fresh.cumsum(dim=1)), marked(score), marked(-score)
    plain = [score, score.abs(), known, design.fresh_gain * fresh]
    return torch.stack([*plain, last, last.abs(), lowest, highest], dim=2)


def _embed(x: Tensor, embedding: Tensor) -> Tensor:
    """Map (rows, steps, channels, variables) to (members, rows, steps, width)."""
    v = x.flatten(2) @ embedding.flatten(2).flatten(0, 1)
    return v.unflatten(2, embedding.shape[2:]).movedim(2, 0).contiguous()


def _filled(shape: tuple[int, ...], size: int, mean: float, scale: float) -> Tensor:
    return torch.tensor([mean] * size + [scale] * size).repeat(*shape, 1)


def _head(hidden: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, ...]:
    """Map states (draws, members, rows, steps, width) to a mean and a scale."""
    flat = hidden.flatten(2, 3) @ weight
    return (flat.unflatten(2, hidden.shape[2:4]) + bias).chunk(2, dim=4)


def _over_time(logits: Tensor) -> Tensor:
    return logits.squeeze(-1).softmax(dim=-1).unsqueeze(-1)


def _tanh_as_probability(logits: Tensor) -> Tensor:
    """Return the chance of +1 that gives a draw of +1 or -1 the mean tanh(logits)."""
    return torch.sigmoid(2 * logits)

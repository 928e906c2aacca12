"""The effects, differences and tests that `contrast` takes from its GLM."""

import numpy as np
import pandas as pd

from .._glm.adjusted import AdjustedGLM, Sample
from .._network.models.covariance import TIES, has_ties, raw_outputs
from .comparable import Comparison

#: The model's own output joins the GLM if it lowers the deviance by more. A smaller
#: gain may be the noise that it learned from these very rows.
_WORTHWHILE = 25.0
DIFFERENCES = ["difference", "difference_low", "difference_high"]


def _fit(
    rows: Comparison, sample: Sample, *, is_steady: bool
) -> tuple[AdjustedGLM, list[np.ndarray], list[np.ndarray]]:
    """Return the GLM, and its design and outputs with the column set to each value.

    An effect that `is_steady` is the same in all the rows of a subgroup.
    """
    model, objective, target = rows.model, rows.model.objective, sample.target
    tables = rows.cells, *map(rows.changed, rows.ends)
    own, *outputs = (raw_outputs(model, cells)[:, 0] for cells in tables)
    if has_ties(objective, own[:, None], target):
        raise ValueError(f"contrast has no interval here. {TIES}")
    if is_steady:
        own = outputs[0] = outputs[1] = (outputs[0] + outputs[1]) / 2
    designs = [rows.design(cells, is_steady=is_steady) for cells in tables]
    size = target.weight * objective.exposures(target.values)

    def fit(offset: np.ndarray, earlier: AdjustedGLM | None = None) -> AdjustedGLM:
        effect = size @ (designs[2] - designs[1]) / size.sum()
        effect = np.pad(effect, (0, rows.strata.shape[1]))
        aim = sample._replace(target=target._replace(offset=offset))
        return AdjustedGLM(designs[0], rows.strata, objective, aim, effect, earlier)

    known = rows.cells[:, model.roles.offsets].sum(axis=1) / (objective.step or 1)
    known += objective.baseline(target._replace(offset=known), len(known))
    rough = fit(known)
    for design in designs:
        design *= rough.widening()
    glm = fit(known, rough)
    changes = [np.zeros(len(own))] * 2
    if glm.gain((flexible := fit(own, glm)).fitted) > _WORTHWHILE * glm.scale:
        # Its terms are shrunk, which would leave a part of their confounding.
        terms = np.delete(model.contributions(tables[1]), rows.column, axis=1)
        terms = terms[:, np.ptp(terms, axis=0) > 0] / objective.step
        designs[:] = (np.c_[design, terms] for design in designs)
        glm, changes = fit(own, flexible), [output - own for output in outputs]
    slopes = glm.coefficients[: designs[0].shape[1]]
    fitted = [
        glm.fitted[:, 0] + change + (design - designs[0]) @ slopes
        for design, change in zip(designs[1:], changes, strict=True)
    ]
    return glm, designs[1:], fitted


def estimate(
    rows: Comparison,
    sample: Sample,
    link: str,
    level: float,
) -> pd.DataFrame:
    """Return a line for all the rows, and one for each of several subgroups."""
    objective, target = rows.model.objective, sample.target
    # As in Cox's model, one hazard ratio holds for all subjects and times.
    glm, sides, outputs = _fit(rows, sample, is_steady=link == "hazard")
    shares = _shares(rows.member, target.weight * objective.exposures(target.values))
    changes = _gradient(rows, sides[1], shares) - _gradient(rows, sides[0], shares)
    effects = shares @ (outputs[1] - outputs[0])
    ends = effects[:, None] + [glm.ends(change, level) for change in changes]
    frame = pd.DataFrame(np.c_[effects, ends], columns=["effect", "low", "high"])
    frame *= objective.step * glm.deflation
    frame["p_value"] = list(map(glm.p_value, changes[:, None], effects[:, None]))

    if link != "hazard":
        means, gradients = [], []
        for side, raw in zip(sides, outputs, strict=True):
            mean = objective.predict(raw[None, None], link_first=False)
            mean = mean.reshape(len(raw), -1)[:, -1]
            slope = {"logit": mean * (1 - mean), "log": mean}.get(link, 1.0)
            means.append(shares @ mean)
            gradients.append(objective.step * _gradient(rows, side, shares * slope))
        frame[DIFFERENCES] = [
            _difference(glm, *each, link, level)
            for each in zip(np.stack(means, 1), np.stack(gradients, 1), strict=True)
        ]
    frame["p_heterogeneity"] = np.nan
    if len(frame) > 1:
        apart = changes[2:] - changes[1], effects[2:] - effects[1]
        frame["p_heterogeneity"] = glm.p_value(*apart)
    return frame


def p_proportional(rows: Comparison, sample: Sample) -> float:
    """Test for a trend or a bend in the hazard ratio, where subgroups are periods."""
    if (n_periods := rows.member.shape[1]) == 1:
        return np.nan
    glm, sides, outputs = _fit(rows, sample, is_steady=True)
    size = sample.target.weight * rows.model.objective.exposures(sample.target.values)
    powers = np.vander(np.arange(n_periods), min(3, n_periods), increasing=True)
    shares = np.linalg.qr(powers)[0].T[1:] @ _shares(rows.member, size)[1:]
    changes = _gradient(rows, sides[1], shares) - _gradient(rows, sides[0], shares)
    return glm.p_value(changes, shares @ (outputs[1] - outputs[0]))


def risk_differences(
    rows: Comparison,
    sample: Sample,
    baseline: np.ndarray,
    level: float,
) -> np.ndarray:
    """Return the change in the mean risk with its ends, for the lines of `estimate`.

    Every subject has a row for each period of the `baseline`, (periods,). Each period
    of a subgroup is a subgroup of the `rows`, and so has a hazard ratio of its own.
    """
    glm, sides, outputs = _fit(rows, sample, is_steady=True)
    target, _, subject = sample
    subgroup, period = np.divmod(rows.member.argmax(axis=1), len(baseline))
    shares = _shares(subgroup[:, None] == np.unique(subgroup), target.weight)
    means, gradients = [], []
    for side, output in zip(sides, outputs, strict=True):
        hazards = baseline[period] * np.exp(output)
        survival = np.exp(-np.bincount(subject, hazards))[subject]
        means.append(shares @ (1 - survival))
        gradients.append(
            _gradient(rows, side, shares * survival * hazards * len(baseline))
        )
    lines = zip(np.stack(means, 1), np.stack(gradients, 1), strict=True)
    return np.array([_difference(glm, *each, "logit", level) for each in lines])


def _shares(member: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Return the rows' shares of them all, and then of each of several subgroups."""
    if member.shape[1] > 1:
        member = np.c_[np.ones(len(member)), member]
    return np.asarray(member.T * size / (size @ member)[:, None])


def _gradient(rows: Comparison, design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return weighted sums of the rows' outputs, as contrasts of the coefficients."""
    return np.asarray(np.c_[weights @ design, weights @ rows.strata])


def _difference(
    glm: AdjustedGLM, means: np.ndarray, gradients: np.ndarray, link: str, level: float
) -> np.ndarray:
    """Return the change between two mean predictions, and the ends of its interval.

    Each mean gets Wilson's interval, and those are combined as by Newcombe. So a value
    with no events is not taken for a sure one.
    """
    reach = glm.reach(gradients[1] - gradients[0], level)
    if link == "identity" or not reach:
        return np.asarray(means[1] - means[0] + reach * np.array([0, -1, 1]))
    squares = gradients @ glm.covariance(gradients.T)
    squares *= reach**2 / (np.trace(squares) - 2 * squares[0, 1])
    own, is_share = np.diag(squares), link == "logit"
    ratio = own / (means * (1 - is_share * means)).clip(1e-300)
    shift = ratio * (0.5 - is_share * means)
    half = np.sqrt(own + ratio**2 / 4)
    down, up = np.array([half - shift, half + shift]) / (1 + is_share * ratio)
    before, after = np.array([up[0], down[0]]), np.array([down[1], up[1]])
    correlation = squares[0, 1] / np.sqrt(own.prod())
    ends = np.sqrt((before**2 + after**2 - 2 * correlation * before * after).clip(0))
    return np.asarray(means[1] - means[0] + np.append(0, [-1, 1] * ends))

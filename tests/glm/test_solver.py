"""`fit_glm` against statsmodels, with weights, offsets and penalties."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import root
from scipy.special import expit, softmax

from epiattn_sklearn._glm.correction import correct
from epiattn_sklearn._glm.objectives import Classes, Hazards, Quantities, Target
from epiattn_sklearn._glm.solver import Curvature, fit_glm

FAMILIES = {
    "log_loss": sm.families.Binomial(),
    "squared_error": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
    "hazard": sm.families.Poisson(),
}
VARIANCES = np.array([np.inf, 0.01, 0.1, 1.0])
EXACT = {"tolerance": 1e-18}


def rows(n_rows):
    """Return a generator, a design of correlated columns, weights and offsets."""
    rng = np.random.default_rng(0)
    design = sm.add_constant(
        rng.normal(size=(n_rows, 3)) + rng.normal(size=(n_rows, 1))
    )
    return rng, design, rng.uniform(0.2, 3, n_rows), rng.normal(0, 0.5, n_rows)


def problem(loss, weighted=True, n_rows=400):
    """Return a design, our objective and target, and statsmodels' GLM of the same."""
    rng, design, weight, offset = rows(n_rows)
    weight = weight / weight.mean() if weighted else np.ones(n_rows)
    true, exposure = offset + design @ [0.2, 0.5, -0.4, 0], np.ones(n_rows)
    y = values = {
        "log_loss": rng.binomial(1, expit(true)),
        "squared_error": rng.normal(true, 3),
        "poisson": rng.poisson(np.exp(true)) * 1.0,
        "gamma": rng.gamma(2, np.exp(true) / 2),
        "tweedie": rng.gamma(rng.poisson(np.exp(true)), 1),
        "hazard": rng.exponential(np.exp(-true)),
    }[loss]
    objective = Quantities.of(loss, 0.5, 1.5)
    if loss == "log_loss":
        objective = Classes(np.arange(2))
    elif loss == "hazard":
        objective, exposure, y = Hazards(), y.clip(max=1), (y < 1) * 1.0
        values = np.c_[exposure * (1 - 2 * y), 0 * y]
    known = offset + np.log(exposure)
    glm = sm.GLM(y, design, FAMILIES[loss], offset=known, var_weights=weight)
    return design, objective, Target(values, weight, offset), glm


def penalised(glm, precision, scale=1.0):
    """Return the mode and its covariance, by statsmodels' score and information."""
    found = root(
        lambda b: glm.score(b, scale=scale) - precision * b, 0 * precision, tol=1e-13
    ).x
    information = -glm.hessian(found, scale=scale, observed=False)
    return found, np.linalg.inv(information + np.diag(precision))


@pytest.mark.parametrize("loss", FAMILIES)
def test_a_plain_fit_is_statsmodels(loss):
    design, objective, target, glm = problem(loss)
    fit = fit_glm(design, objective, target, weight=target.weight, **EXACT)
    expected = glm.fit(tol=1e-13, scale=1.0)
    assert_allclose(fit.coefficients[:, 0], expected.params, atol=1e-6)
    assert_allclose(fit.last.covariance, expected.cov_params(), atol=1e-8)
    assert_allclose(
        fit.outputs[:, 0], target.offset + design @ expected.params, atol=1e-5
    )
    assert fit.last.freedom == 4


@pytest.mark.parametrize("loss", FAMILIES)
def test_a_penalised_fit_is_statsmodels(loss):
    design, objective, target, glm = problem(loss)
    fit = fit_glm(design, objective, target, VARIANCES, weight=target.weight, **EXACT)
    coefficients, covariance = penalised(glm, 1 / VARIANCES)
    assert abs(coefficients - glm.fit().params).max() > 0.01
    assert_allclose(fit.coefficients[:, 0], coefficients, atol=1e-6)
    assert_allclose(fit.last.covariance, covariance, atol=1e-8)
    information = -glm.hessian(coefficients, scale=1.0, observed=False)
    assert fit.last.freedom == pytest.approx(np.trace(covariance @ information))


@pytest.mark.parametrize("loss", ["log_loss", "squared_error", "gamma", "hazard"])
def test_the_estimated_dispersion_is_pearsons_where_curvatures_are_equal(loss):
    design, objective, target, glm = problem(loss, weighted=False)
    fit = fit_glm(design, objective, target, **EXACT)
    assert_allclose(fit.last.covariance, glm.fit().cov_params(), rtol=1e-4, atol=1e-8)


def test_the_dispersion_of_counts_is_unbiased_where_a_few_rows_hold_most():
    rng, objective = np.random.default_rng(0), problem("poisson", weighted=False)[1]
    design, found = sm.add_constant(rng.normal(size=(40, 9))), []
    mean = np.exp(2 + 1.5 * design[:, 1])
    for _ in range(100):
        counts = rng.poisson(mean).astype(float)
        target = Target.of(counts, np.ones(40))
        fitted = sm.GLM(counts, design, FAMILIES["poisson"]).fit().fittedvalues
        near = objective.quadratic(np.log(fitted)[:, None], target)
        found.append(objective.dispersion(near, target.weight, 10))
    assert np.mean(found) == pytest.approx(1, abs=0.15)


def test_the_priors_weigh_against_the_loss_over_its_dispersion():
    design, objective, target, glm = problem("squared_error", weighted=False)
    fit = fit_glm(design, objective, target, VARIANCES, **EXACT)
    squares = np.square(target.values - fit.outputs[:, 0]).sum()
    scale = squares / (len(design) - fit.last.freedom)
    coefficients, covariance = penalised(glm, 1 / VARIANCES, scale)
    assert_allclose(fit.coefficients[:, 0], coefficients, atol=1e-6)
    assert_allclose(fit.last.covariance, covariance, atol=1e-7)


def three_classes(n_rows):
    rng, design, weight, _ = rows(n_rows)
    offset = rng.normal(size=(n_rows, 3))
    shares = softmax(offset + design @ rng.normal(0, 0.5, (4, 3)), axis=1)
    return design, rng.multinomial(1, shares), weight, offset


def test_three_classes_are_a_poisson_glm_with_a_free_term_for_each_row():
    design, counts, weight, offset = three_classes(60)
    variance, target = VARIANCES.clip(max=9), Target.of(counts.argmax(axis=1), weight)
    given = {"offset": offset, "weight": weight, **EXACT}
    fit = fit_glm(design, Classes(np.arange(3)), target, variance, **given)
    long = np.c_[np.kron(design, np.eye(3)), np.eye(60).repeat(3, axis=0)]
    known = {"offset": offset.ravel(), "var_weights": weight.repeat(3)}
    glm = sm.GLM(counts.ravel(), long, FAMILIES["poisson"], **known)
    mode, covariance = penalised(glm, np.r_[1 / variance.repeat(3), np.zeros(60)])
    assert_allclose(fit.coefficients.ravel(), mode[:12], atol=1e-6)
    assert_allclose(fit.last.covariance, covariance[:12, :12], atol=1e-6)


@pytest.mark.parametrize(
    ("loss", "share"), [("absolute_error", 0.5), ("quantile", 0.8)]
)
def test_a_rounded_pinball_loss_is_near_quantile_regression(loss, share):
    rng, design, weight, offset = rows(4000)
    noise = rng.normal(size=4000)
    y, weight = (
        offset + design @ [0.2, 0.5, -0.4, 0] + noise,
        weight * (1 + (noise > 0)),
    )
    objective = Quantities.of(loss, 0.8, 1.5)
    fit = fit_glm(design, objective, Target(y, np.ones(4000), offset))
    expected = sm.QuantReg(y - offset, design).fit(share, vcov="iid")
    assert (abs(fit.coefficients[:, 0] - expected.params) < expected.bse / 2).all()
    assert_allclose(np.diag(fit.last.covariance) ** 0.5, expected.bse, rtol=0.15)
    # The loss of a weighted row is that of the row times its weight.
    fit = fit_glm(design, objective, Target(y, weight / weight.mean(), offset))
    weighted = sm.QuantReg(weight * (y - offset), weight[:, None] * design).fit(share)
    assert weighted.params[0] > expected.params[0] + 5 * expected.bse[0]
    assert (abs(fit.coefficients[:, 0] - weighted.params) < expected.bse).all()


@pytest.mark.parametrize("n_rows", [3, 200], ids=["wide", "tall"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_conjugate_gradients_reach_the_same_mode(n_rows, form):
    design, counts, weight, _ = three_classes(n_rows)
    variance = VARIANCES.clip(max=9)
    given = Classes(np.arange(3)), Target.of(counts.argmax(axis=1), weight), variance

    def precondition(at):
        curvature = Curvature(design, at.weight * at.quadratic.curvature)
        return curvature.posterior(variance)[0]

    found = fit_glm(form(design), *given, precondition=precondition, **EXACT)
    assert_allclose(found.coefficients, fit_glm(design, *given).coefficients, atol=1e-5)


def test_a_far_start_is_reached_in_short_steps():
    design, objective, target, glm = problem("gamma")
    start = np.array([[-12.0], [0], [0], [0]])
    fit = fit_glm(design, objective, target, start=start, longest=3, **EXACT)
    assert_allclose(fit.coefficients[:, 0], glm.fit(tol=1e-13).params, atol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
@pytest.mark.parametrize("log_unit", [-40, 40])
def test_outputs_may_lie_beyond_the_limit_of_training(loss, log_unit):
    design, objective, (y, weight, offset), glm = problem(loss)
    target = Target(y * np.exp(log_unit), weight, offset + log_unit)
    nats = weight * np.exp((objective.power - 2) * log_unit)
    fit = fit_glm(design, objective, target, weight=nats, **EXACT)
    assert_allclose(fit.coefficients[:, 0], glm.fit(tol=1e-13).params, atol=1e-6)


def test_a_correction_has_the_covariances_of_least_squares():
    design, objective, target, glm = problem("squared_error", weighted=False)
    flat, held, outputs = np.full(4, 1e12), np.zeros((4, 1)), target.offset[:, None]
    found = correct(design, flat, held, outputs, target, objective, None)
    own, sandwich = (each @ each.T for each in found.roots[:, :, 0])
    expected = sm.OLS(target.values - target.offset, design).fit()
    assert_allclose(found.coefficients[:, 0], glm.fit().params, atol=1e-8)
    assert_allclose(own, expected.cov_params(), rtol=0.01)
    assert_allclose(sandwich, expected.cov_HC2, rtol=1e-4, atol=1e-7)

"""Groupings, views and outputs in the kernel, and the iterative posterior, against algebra."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.inputs import Cells, Rows, Sources
from ssmtl_jax.adaptive.additive.prior.covariance import typical_covariance
from ssmtl_jax.adaptive.additive.sites import Sites, first_sites
from ssmtl_jax.adaptive.additive.solvers import Iterative, components
from tests.marks import slow

pytestmark = pytest.mark.usefixtures("float64")
RNG = np.random.default_rng(0)
CONFIG = additive.Config(terms=additive.Config.terms[:2], iterative_steps=80)
LOADINGS = np.array([[1.0, 0.3], [-1.2, 0.1], [0.2, 0.9]])


def make_rows(x, task, group, first=0, missing=None):
    count = len(x)
    none = np.zeros((count, 0))
    return Rows(
        {"scores": x}, none.astype(int), task, none, (group,), missing, first + np.arange(count)
    )


def make_covariance(**more):
    sources = Sources({"scores": np.arange(2)}, np.zeros(0, int), np.ones(2), 99, 1.0, 1, **more)
    return typical_covariance(
        additive.default_terms(config=CONFIG), ROWS, sources, 1.0, CONFIG, float
    )


def between_rows(a, b, product):
    own = (a.task[:, None] == b.task) * 1.0 + (a.groups[0][:, None] == b.groups[0])
    return 1 + 0.35**2 * own + product * (0.55**2 + 0.15**2 * own)


def between_cells(a, b):
    product = a.rows.features["scores"] @ b.rows.features["scores"].T / 2
    rules = LOADINGS @ LOADINGS.T + np.eye(3)
    lengths = np.sqrt(np.outer(rules.diagonal(), rules.diagonal()))
    whole = np.kron(between_rows(a.rows, b.rows, product), rules / lengths)
    is_same = a.rows.identity[:, None] == b.rows.identity
    whole += np.kron(is_same, 0.5**2 * LOADINGS @ LOADINGS.T / lengths)
    return whole[np.ix_(3 * a.row + a.output, 3 * b.row + b.output)]


ROWS = make_rows(RNG.normal(size=(30, 2)), *RNG.integers(5, size=(2, 30)))
LABELED = Cells(ROWS, *np.nonzero(RNG.random((30, 3)) < 0.6))
# The first four rows again, and two new ones, of which one is in levels that have no label.
OTHERS = make_rows(RNG.normal(size=(2, 2)), np.array([0, 7]), np.array([1, 9]), first=50)
ASKED = Cells(
    jax.tree.map(lambda *a: np.concatenate(a), ROWS[:4], OTHERS), *np.divmod(np.arange(18), 3)
)


def test_the_kernel_between_cells_is_the_kronecker_product():
    covariance = make_covariance(output_loadings=LOADINGS)
    assert_allclose(jax.jit(covariance.__call__)(LABELED, ASKED), between_cells(LABELED, ASKED))
    assert_allclose(jax.jit(covariance.diagonal)(ASKED), between_cells(ASKED, ASKED).diagonal())


def test_a_missing_view_is_averaged_over():
    covariance = make_covariance(views=np.eye(2), view_features={})
    covariance = dataclasses.replace(covariance, log_view_relevance=np.log([3.0, 1.0]))
    missing = np.array([[1, 0], [1, 0], [0, 1], [0, 0], [1, 1.0]])
    x = ROWS.features["scores"][:5] * (1 - missing)
    rows = make_rows(x, ROWS.task[:5], ROWS.groups[0][:5], missing=missing)
    draws = x + missing * np.random.default_rng(1).normal(size=(100_000, 5, 2))
    product = np.einsum("div,djv,v->ij", draws, draws, [0.75, 0.25]) / len(draws)
    wanted = between_rows(rows, rows, product)
    assert_allclose(jax.jit(covariance.__call__)(rows, rows), wanted, atol=5e-3)


@pytest.mark.parametrize("widths", [(2, 2), *slow((2, 0))])
def test_the_iterative_posterior_is_the_exact_one(widths):
    count, rng = len(LABELED.row), np.random.default_rng(2)
    y, precision = rng.normal(size=count), rng.uniform(0.5, 4, count)
    labels = additive.Labels(LABELED, y, np.ones(count), np.zeros(count))
    layout = components.Layout(np.arange(30), (np.arange(5),) * 2, widths, num_draws=4000)
    sites = Sites(precision[None], (precision * y)[None])
    found = Iterative(layout).condition(make_covariance(output_loadings=LOADINGS), labels, sites)
    (mean, variance), joint = jax.jit(lambda p: (p.marginals(ASKED), p.joint(ASKED)))(found)

    cross = between_cells(LABELED, ASKED)
    gain = np.linalg.solve(between_cells(LABELED, LABELED) + np.diag(1 / precision), cross)
    wanted = between_cells(ASKED, ASKED) - cross.T @ gain
    assert_allclose(mean[0], y @ gain, atol=5e-3)
    assert_allclose(variance[0], wanted.diagonal(), rtol=0.08)
    assert_allclose(joint[0, :12, :12], wanted[:12, :12], atol=0.03)


@pytest.mark.slow
def test_settling_finds_the_scales_that_maximize_the_exact_evidence():
    rng = np.random.default_rng(3)
    task, group = rng.integers(40, size=(2, 400))
    y = 1.2 * rng.normal(size=40)[task] + 0.25 * rng.normal(size=40)[group]
    y += 0.5 * rng.normal(size=400)
    rows = make_rows(np.zeros((400, 2)), task, group)
    labels = additive.Labels(rows, y, np.ones(400), np.zeros(400))
    layout = components.Layout(np.arange(8), (np.arange(40),) * 2, (0, 0), num_draws=8)
    start = additive.Gaussian(np.array(0.0))
    given = make_covariance(), start, labels, first_sites(start, labels), 4
    covariance, family, _ = Iterative(layout).settle(*given)

    def loss(logs):
        parts = task[:, None] == task, group[:, None] == group, np.eye(400)
        return -stats.multivariate_normal(cov=1 + np.tensordot(np.exp(2 * logs), parts, 1)).logpdf(
            y
        )

    wanted = np.exp(optimize.minimize(loss, np.log([1, 0.3, 0.5]), tol=1e-2).x)
    found = np.r_[np.sqrt(covariance.variances[0, [1, 3]]), np.exp(family.log_noise)]
    assert_allclose(found, wanted, rtol=0.1)

import dataclasses

import jax
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from scipy import sparse, stats

import ssmtl_jax as sj
from ssmtl_jax import notam2
from ssmtl_jax.notam2.modelling import marginal
from ssmtl_jax.notam2.modelling.model import site_log_likelihood
from ssmtl_jax.notam2.posterior import label_space
from ssmtl_jax.notam2.sampling import latent, new_tasks
from tests.notam2 import oracle


def each(draws):
    draws = jax.device_get(draws)
    return [{name: value[i] for name, value in draws.items()} for i in range(len(draws["alpha"]))]


def linked_sites(design):
    """A draw from the prior, with every view on, and links of both signs."""
    sites = each(oracle.prior_draws(design, 1))[0]
    return sites | {"kinds": np.array([0, 1, 2, 1, 1]), "choices": np.array([1, 2, 3, 4, 0, 1])}


@pytest.mark.parametrize(
    ("mode", "atoms"),
    [
        ("learned", "full"),
        pytest.param("graph", "isotropic", marks=pytest.mark.slow),
        pytest.param("literal", "full", marks=pytest.mark.slow),
    ],
)
def test_both_forms_match_a_dense_gaussian(float64, mode, atoms):
    problem = oracle.tiny(mode=mode, atoms=atoms)
    design, graph = problem.design, problem.graph
    draws, wanted = oracle.prior_draws(design, 200), []
    for sites in each(draws):
        for matrix in (oracle.task_covariance(sites, graph), oracle.precision(sites)[0]):
            assert np.linalg.eigvalsh(matrix).min() > 0
        covariance, rows, noise = oracle.joint(sites, problem)
        c = rows @ covariance @ rows.T + noise
        wanted.append(stats.multivariate_normal.logpdf(design.labels[:9], cov=c))

    evaluate = jax.value_and_grad(site_log_likelihood, argnums=1, allow_int=True)
    slopes = []
    for form in ("row", "coefficient"):
        design = oracle.tiny(form=form, mode=mode, atoms=atoms)[0]
        values, slope = jax.jit(jax.vmap(evaluate, (None, 0)))(design, draws)
        assert_allclose(values, wanted, rtol=1e-9)
        slopes.append(slope)
    for name in set(draws) - {"choices", "kinds"}:
        assert_allclose(slopes[0][name], slopes[1][name], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("form", ["coefficient", "row"])
@pytest.mark.slow
def test_second_derivatives_match_a_dense_gaussians(float64, form):
    problem = oracle.tiny(form=form, atoms="isotropic")
    sites = linked_sites(problem.design)

    def moved(shift):
        scales = sites["log_scales"] + shift[0] * np.arange(5)
        return sites | {"log_scales": scales, "noise_scale": sites["noise_scale"] + shift[1]}

    def dense(shift):
        covariance, rows, noise = oracle.joint(moved(shift), problem)
        c = rows @ covariance @ rows.T + noise
        return stats.multivariate_normal.logpdf(problem.design.labels[:9], cov=c)

    steps = 1e-4 * np.eye(2)
    differences = [
        [dense(a + b) - dense(a - b) - dense(b - a) + dense(-a - b) for a in steps] for b in steps
    ]
    hessian = jax.jit(jax.hessian(lambda shift: site_log_likelihood(problem.design, moved(shift))))
    assert_allclose(hessian(np.zeros(2)), np.array(differences) / 4e-8, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("form", "atoms"),
    [("row", "isotropic"), pytest.param("coefficient", "full", marks=pytest.mark.slow)],
)
def test_weights_are_drawn_from_their_exact_posterior(form, atoms):
    problem = oracle.tiny(form=form, atoms=atoms)
    design, sites = problem.design, linked_sites(problem.design)

    def draw(key):
        params = design.parameters(sites)
        return marginal.weight_sampler(design, params)(key, design.labels).ravel()

    drawn = jax.jit(lambda keys: jax.lax.map(draw, keys))(
        jax.random.split(jax.random.key(0), 20_000)
    )
    prior, rows, noise = oracle.joint(sites, problem)
    gain = prior @ rows.T @ np.linalg.inv(rows @ prior @ rows.T + noise)
    real = np.arange(21) % 7 < 6
    covariance = (prior - gain @ rows @ prior)[real][:, real]
    sizes = np.sqrt(covariance.diagonal())
    assert_allclose(drawn.mean(axis=0) / sizes, (gain @ design.labels[:9])[real] / sizes, atol=0.04)
    assert_allclose(
        np.cov(drawn.T) / np.outer(sizes, sizes), covariance / np.outer(sizes, sizes), atol=0.04
    )


@pytest.mark.slow
def test_label_space_predicts_and_leaves_out_as_a_dense_gaussian_does(float64):
    problem = oracle.tiny(True, "row", atoms="isotropic")
    design, sites = problem.design, linked_sites(problem.design)
    values = design.is_real * np.random.default_rng(0).normal(size=16)
    one_draw = jax.tree.map(lambda a: a[None], (design.parameters(sites), values))
    prior, rows, noise = oracle.joint(sites, problem)
    signal, u = rows @ prior @ rows.T, np.asarray(values[:9])
    c = signal + noise

    grams = design.view_grams
    query = design.rows.task, grams, grams.diagonal(axis1=1, axis2=2), design.unknown
    mean, variance, _ = label_space._predict(design, *one_draw, *query)
    assert_allclose(mean[0, :9], signal @ np.linalg.solve(c, u))
    left = signal - signal @ np.linalg.solve(c, signal)
    assert_allclose(variance[0, :9], np.diag(left + noise) - 1)

    mean, variance, level = label_space._left_out(design, *one_draw)
    levels = rows[:, ::7] @ prior[::7, ::7] @ rows[:, ::7].T
    for row in range(9):
        rest = np.arange(9) != row
        inverse = np.linalg.inv(c[rest][:, rest])
        assert_allclose(mean[0, row], c[row, rest] @ inverse @ u[rest])
        assert_allclose(level[0, row], levels[row, rest] @ inverse @ u[rest])
        assert_allclose(variance[0, row], c[row, row] - c[row, rest] @ inverse @ c[row, rest] - 1)


@pytest.mark.slow
def test_a_new_task_is_conditioned_on_the_others_as_in_a_dense_gaussian(float64):
    problem = oracle.tiny(form="row", atoms="isotropic")
    sites = linked_sites(problem.design)
    params, prior = problem.design.parameters(sites), oracle.joint(sites, problem)[0]
    weights = np.random.default_rng(0).normal(size=(2, 7)) * (np.arange(7) < 6)
    gain = prior[14:, :14] @ np.linalg.inv(prior[:14, :14])

    fitted = dataclasses.replace(params, loadings=params.loadings[:2])
    levels = new_tasks._shared_vectors(fitted.level_factors, weights[:, :1])
    rules = new_tasks._shared_vectors(fitted.rule_factors, weights[:, 1:6])
    third = new_tasks.Candidate(params.loadings[2], params.noise_factors[2])
    _, own, expected = new_tasks._centred_problem(fitted, problem.design, levels, rules, third)
    assert_allclose(expected[0], (gain @ weights.ravel())[:6])
    left = prior[14:, 14:] - gain @ prior[:14, 14:]
    assert_allclose(own.level_factors.own, left[0, 0])
    assert_allclose(own.rule_factors.own * own.view_covariance, left[1::2, 1::2], atol=1e-12)


@pytest.mark.slow
def test_sparse_views_are_centred_without_being_made_dense(float64):
    rng = np.random.default_rng(0)
    X = sparse.random_array((20, 333), density=0.05, rng=0).toarray()
    X[:, -3:], X[4, :200], X[7, 200:330] = rng.normal(size=(20, 3)), np.nan, np.nan
    tasks = sj.make_tasks(
        sparse.csr_array(X), rng.normal(size=20), [0, 1] * 10, regression=True, allow_nan=True
    )
    scaler = notam2.fit_view_scaler(tasks, [range(200), range(200, 330), range(330, 333)])
    row, dense = (
        notam2.prepare(jax.random.key(0), tasks, scaler, form=f) for f in ("row", "coefficient")
    )
    assert sparse.issparse(scaler(tasks).values)
    assert_allclose(
        np.delete(dense.rows.values[:, 1:201], tasks.order.tolist().index(4), 0).sum(0),
        0,
        atol=1e-12,
    )
    weights, duals = rng.normal(size=(2, 334)), rng.normal(size=32)
    assert_allclose(row.rows.times(weights), dense.rows.times(weights), atol=1e-12)
    assert_allclose(row.rows.gather(duals, 2), dense.rows.gather(duals, 2), atol=1e-12)
    sites = each(oracle.prior_draws(row, 1))[0]
    sites |= {"kinds": np.arange(20) % 2 + 1, "choices": np.arange(6)}
    assert_allclose(*(jax.jit(site_log_likelihood)(design, sites) for design in (row, dense)))


def test_the_prior_can_be_embedded_in_another_model():
    design = oracle.tiny()[0]

    def counts():
        params = notam2.prior(design)
        effects = numpyro.sample("effects", dist.MultivariateNormal(0, params.task_covariance))
        numpyro.sample("counts", dist.Poisson(jax.numpy.exp(effects)))
        return params.task_covariance

    assert_allclose(np.trace(jax.jit(numpyro.handlers.seed(counts, 0))()), 3.0003, rtol=1e-5)


@pytest.mark.parametrize("bound", [-30, -1, 0, 3, 9.9, 10.1, 300])
def test_truncated_normals_are_right_far_into_the_tail(bound):
    uniform = np.linspace(1e-6, 1 - 1e-6, 9, dtype=np.float32)
    wanted = stats.truncnorm.isf(uniform.astype(float), bound, np.inf)
    assert_allclose(latent.normal_above(np.float32(bound), uniform), wanted, atol=0.02)

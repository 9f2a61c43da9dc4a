"""The additive model against exact answers, NUTS and finite differences, and under JAX's tools."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro import distributions as dist
from numpyro.infer import MCMC, NUTS
from scipy import stats
from scipy.special import expit, logit

from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import families, sites
from ssmtl_jax.adaptive.additive.inputs import Rows, Sources
from ssmtl_jax.adaptive.additive.learning import scores
from ssmtl_jax.adaptive.additive.prior.covariance import typical_covariance
from ssmtl_jax.adaptive.additive.solvers import Inducing, exact, inducing
from ssmtl_jax.checks.targets import Gumbel
from tests.marks import slow_among

RNG = np.random.default_rng(0)
X, TASK = RNG.normal(size=(24, 2)), np.arange(24, dtype=np.int32) // 8
SIGNAL = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.3 * TASK
Y = SIGNAL + 0.3 * RNG.normal(size=24)
FIXED = additive.Config(learning_rate=0.0)


def problem(y=Y, x=X):
    rows, sources = additive.from_features(jnp.asarray(x), TASK, 3)
    return additive.Labels(rows, jnp.asarray(y, float), jnp.ones(24), jnp.zeros(24)), sources


def test_the_kernel_equals_its_definition_entry_by_entry(float64):
    rng, config = np.random.default_rng(1), additive.Config()
    blocks = {"scores": 3, "steps": 2, "manifold": 2}
    codes = rng.integers(2, size=(5, 1))
    rows = Rows(
        {name: rng.normal(size=(5, width)) for name, width in blocks.items()},
        codes,
        np.array([0, 0, 1, 1, 2]),
        rng.normal(size=(5, 2)),
    )
    owners = {"scores": np.array([0, 1, 1]), "steps": np.array([0, 1])}
    sources = Sources(owners, np.array([2]), np.array([1, 0.3, 1]), 3)
    terms = additive.default_terms(blocks)
    typical = typical_covariance(terms, rows, sources, 2.0, config, float)
    own = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), typical.learnt())

    def entry(i, j):
        related = [
            1,
            (rows.task[i] == rows.task[j]) * np.exp(2 * own["log_task_scales"][rows.task[i]]),
            rows.loadings[i] @ rows.loadings[j],
        ]
        total = 0
        for k, (name, scales) in enumerate(term for term in config.terms if term[0] != "principal"):
            r = sources.relevance * np.exp(own["log_relevance"] + own["log_term_relevance"][k])
            block = "scores" if name in ("linear", "smooth") else "steps"
            x, w, same = (
                rows.features[block],
                r[sources.features[block]] / r.sum(),
                codes[i, 0] == codes[j, 0],
            )
            product = np.sum(w * x[i] * x[j]) + r[2] / r.sum() * same
            sharp, extra = np.exp(own["terms"][k]["kernel"].get("log_sharpness", 0)), r[2] / r.sum()
            p, a, b = sharp * np.array([product, w @ x[i] ** 2 + extra, w @ x[j] ** 2 + extra])
            d = np.sqrt(1.5 * sharp * (w @ (x[i] - x[j]) ** 2 + 2 * extra * (not same)))
            q, own_block = 2 * p / np.sqrt((1 + a) * (1 + b)), rows.features["manifold"]
            apart = sharp * np.sum((own_block[i] - own_block[j]) ** 2)
            value = {
                "constant": 1,
                "smooth": (1 + d) * np.exp(-d),
                "pairs": q**2,
                "triples": (q + q**2 + q**3 / 2) / 2.5,
                "manifold": 0.6 * sharp * own_block[i] @ own_block[j] + 0.4 * np.exp(-apart),
            }.get(name, p)
            total += value * np.dot(
                (2 * np.array(scales) * np.exp(own["log_scales"][k])) ** 2, related
            )
        return total

    covariance = typical.with_learnt(own)
    wanted = np.array([[entry(i, j) for j in range(5)] for i in range(5)])
    assert_allclose(jax.jit(covariance.__call__)(rows, rows), wanted, atol=1e-6)
    assert np.linalg.eigvalsh(wanted).min() > 0
    assert_allclose(jax.jit(covariance.diagonal)(rows), wanted.diagonal(), atol=1e-6)


@pytest.fixture
def gaussian(float64):
    labels, sources = problem()
    state = additive.fit(labels, sources, additive.Gaussian(), FIXED)
    return labels, state, np.asarray(jax.jit(state.covariance.__call__)(labels.rows, labels.rows))


def test_the_gaussian_family_is_an_exact_gaussian_process(gaussian):
    labels, state, kernel = gaussian
    noisy = kernel + np.exp(-1.4) * np.eye(24)
    new, _ = additive.from_features(jnp.asarray(X + 0.3), TASK + 1, 3)
    cross, prior = (np.asarray(state.covariance(rows, new)) for rows in (labels.rows, new))
    posterior = additive.condition(state.covariance, labels.rows, state.sites)
    mean, variance = posterior.marginals(new)
    covariance = prior - cross.T @ np.linalg.solve(noisy, cross)
    assert_allclose(mean[0], cross.T @ np.linalg.solve(noisy, Y), atol=1e-8)
    assert_allclose(variance[0], covariance.diagonal(), atol=1e-8)
    assert_allclose(posterior.joint(new)[0], covariance, atol=1e-8)
    wanted = stats.multivariate_normal(cov=noisy).logpdf(Y)
    assert_allclose(additive.log_evidence(labels, state), wanted, atol=1e-7)


def test_leaving_one_out_equals_conditioning_on_the_others(gaussian):
    labels, state, kernel = gaussian
    noisy = kernel + np.exp(-1.4) * np.eye(24)
    (mean,), (variance,) = scores.left_out(state.covariance, labels, state.sites)
    for row in range(24):
        rest = np.arange(24) != row
        weights = np.linalg.solve(noisy[rest][:, rest], noisy[rest, row])
        wanted = weights @ Y[rest], kernel[row, row] - weights @ noisy[rest, row]
        assert_allclose([mean[row], variance[row]], wanted, atol=1e-3)


@pytest.mark.parametrize(
    ("family", "count"),
    [(additive.Bernoulli(), 2), (additive.Ordinal(jnp.zeros(2)), 4), (additive.Softmax(40), 40)],
)
def test_class_probabilities_agree_with_monte_carlo(family, count):
    rng, classes = np.random.default_rng(0), jnp.arange(count * 1.0)
    mean, variance = rng.normal(size=family.num_latents), rng.uniform(0.2, 1, family.num_latents)
    draws = mean + np.sqrt(variance) * rng.normal(size=(20_000, family.num_latents))
    each = jax.vmap(jax.vmap(family.log_prob, (None, 0, None)), (0, None, None))
    chances = np.exp(jax.jit(each)(draws, classes, 0))
    found = jax.jit(scores.class_summary)(family, mean, variance, 0, classes)
    assert_allclose(found[0], chances.mean(axis=0), atol=0.01)
    assert_allclose(found[1], logit(chances).mean(axis=0), atol=0.03)
    assert_allclose(np.sqrt(found[2]), logit(chances).std(axis=0), atol=0.08)


def test_with_every_row_inducing_the_sparse_posterior_is_the_exact_one(gaussian):
    labels, state, _ = gaussian
    own = np.r_[np.arange(24).reshape(3, 8), np.full((1, 8), -1)]
    layout = inducing.Layout(np.repeat(np.arange(3), 2), np.r_[np.arange(24), -1], own)
    sparse = Inducing(np.arange(24), layout).condition(state.covariance, labels, state.sites)
    dense = additive.condition(state.covariance, labels.rows, state.sites)
    summarize = jax.jit(lambda posterior, rows: (*posterior.marginals(rows), posterior.joint(rows)))
    for found, wanted in zip(*(summarize(p, labels.rows) for p in (sparse, dense)), strict=True):
        assert_allclose(found, wanted, atol=3e-3)
    in_runs = jax.jit(lambda rows: sparse.marginals(rows, 4))(labels.rows)
    assert_allclose(in_runs, summarize(sparse, labels.rows)[:2], atol=1e-9)
    new = additive.from_features(jnp.asarray(X + 0.3), TASK + 1, 3)[0]
    for found, wanted in zip(*(summarize(p, new)[:2] for p in (sparse, dense)), strict=True):
        assert_allclose(found, wanted, atol=3e-3)


def test_the_hyperparameter_gradient_matches_finite_differences(float64):
    labels, sources = problem(Y > 0)
    start = additive.fit(labels, sources, additive.Bernoulli(), FIXED)
    flat, unflatten = jax.flatten_util.ravel_pytree(start.covariance.learnt())

    def moved(flat):
        return start.covariance.with_learnt(unflatten(flat))

    @jax.jit
    def settled_bound(flat):
        return additive.log_evidence(labels, dataclasses.replace(start, covariance=moved(flat)))

    @jax.jit
    def gradient(flat):
        kernel, pull_back = jax.vjp(lambda flat: moved(flat)(labels.rows, labels.rows), flat)
        return pull_back(exact.solve(kernel, start.sites).kernel_gradient)[0]

    steps = 1e-4 * np.eye(len(flat))
    differences = [
        (settled_bound(flat + step) - settled_bound(flat - step)) / 2e-4 for step in steps
    ]
    assert np.abs(differences).max() > 0.1
    assert_allclose(gradient(flat), differences, atol=2e-5)  # the quadrature's error


CLASSES = np.digitize(Y, [-0.3, 0.7])
NOISE_SCALE, SUCCESSES = 0.01 + np.exp(-0.7), np.round(12 * expit(Y))
SPOILT = Y + 8 * (np.arange(24) == 5)
FAMILIES = {
    "real": (
        additive.Real(np.zeros(3), skew=-0.3),
        Y,
        lambda f: dist.Normal(f[0], 0.01 + np.exp(-0.7)).log_prob(
            stats.yeojohnson(Y, 1 + 0.6 * np.tanh(-0.3))
        ),
    ),
    "count": (
        additive.Count(),
        np.round(np.exp(Y)),
        lambda f: dist.NegativeBinomial2(jnp.exp(f[0]), np.exp(1.5)).log_prob(np.round(np.exp(Y))),
    ),
    "positive": (
        families.Positive(np.zeros(1), power_log_odds=-20.0),
        np.exp(Y),
        lambda f: dist.LogNormal(f[0], NOISE_SCALE).log_prob(np.exp(Y)),
    ),
    "share": (
        families.Share(np.zeros(1), margin=0.0),
        expit(Y),
        lambda f: dist.Normal(f[0], NOISE_SCALE).log_prob(Y),
    ),
    "hurdle": (
        families.Hurdle(families.Positive(np.zeros(1), power_log_odds=-20.0), log_steepness=0.0),
        np.exp(Y) * (X[:, 1] > 0),
        lambda f: (
            dist.Bernoulli(logits=f[1]).log_prob(X[:, 1] > 0)
            + (X[:, 1] > 0) * dist.Normal(f[0], NOISE_SCALE).log_prob(Y)
        ),
    ),
    "robust": (
        families.Robust(families.Standardized(np.zeros(1))),
        SPOILT,
        lambda f: jnp.logaddexp(
            np.log(0.98) + dist.Normal(f[0], NOISE_SCALE).log_prob(SPOILT),
            np.log(0.02) + stats.cauchy.logpdf(SPOILT, 0, 3),
        ),
    ),
    "varying noise": (
        families.VaryingNoise(families.Standardized(np.zeros(1)), log_steepness=-1.0),
        Y,
        lambda f: dist.Normal(
            f[0], 0.01 + NOISE_SCALE * jnp.exp(2.5 * jnp.tanh(f[1] / np.e / 2.5))
        ).log_prob(Y),
    ),
    "binomial": (
        families.Binomial(),
        np.c_[SUCCESSES, np.full(24, 12)],
        lambda f: dist.BetaBinomial(
            *(np.exp(3) * jax.nn.sigmoid(s * f[0]) for s in (1, -1)), 12
        ).log_prob(SUCCESSES),
    ),
    "censored": (
        families.Censored(families.Standardized(np.zeros(1))),
        np.c_[Y.clip(max=0.5), np.where(Y < 0.5, Y, 1e30)],
        lambda f: jnp.where(
            Y < 0.5,
            dist.Normal(f[0], NOISE_SCALE).log_prob(Y),
            jax.scipy.stats.norm.logsf(0.5, f[0], NOISE_SCALE),
        ),
    ),
    "measured": (
        families.Measured(np.zeros(1)),
        np.c_[Y, np.abs(X[:, 1])],
        lambda f: dist.Normal(f[0], np.hypot(NOISE_SCALE, X[:, 1])).log_prob(Y),
    ),
    "bernoulli": (
        additive.Bernoulli(),
        Y > 0,
        lambda f: dist.Bernoulli(logits=f[0]).log_prob(Y > 0),
    ),
    "softmax": (
        additive.Softmax(3),
        CLASSES,
        lambda f: dist.Categorical(logits=f.T).log_prob(CLASSES),
    ),
    "ordinal": (
        additive.Ordinal(np.zeros(1)),
        CLASSES,
        lambda f: dist.OrderedLogistic(f[0], np.array([-0.5, 0.5])).log_prob(CLASSES),
    ),
}


@pytest.mark.parametrize("name", slow_among(FAMILIES, *sorted(FAMILIES.keys() - {"bernoulli"})))
def test_each_family_agrees_with_nuts(name):
    family, y, log_likelihood = FAMILIES[name]
    labels, sources = problem(y)
    state = additive.fit(labels, sources, family, FIXED)
    kernel = np.asarray(state.covariance(labels.rows, labels.rows), float)
    root = np.linalg.cholesky(kernel + 1e-5 * np.eye(24))

    def model():
        white = numpyro.sample("white", dist.Normal().expand((family.num_latents, 24)))
        numpyro.factor("labels", log_likelihood(numpyro.deterministic("f", white @ root.T)).sum())

    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    draws, solved = np.asarray(mcmc.get_samples()["f"]), exact.solve(kernel, state.sites)
    mean, variance = np.asarray(solved.mean), np.asarray(solved.variance)
    if name == "softmax":
        # Only differences between classes matter, so each is compared with the next.
        draws, mean = draws - np.roll(draws, 1, axis=1), mean - np.roll(mean, 1, axis=0)
        variance = variance + np.roll(variance, 1, axis=0)
    error = np.max(np.abs(mean - draws.mean(axis=0)) / draws.std(axis=0))
    low, high = np.quantile(np.sqrt(variance) / draws.std(axis=0), [0, 1])
    print(f"{name}: means within {error:.2f} sd, deviations {low:.2f} to {high:.2f}")
    if name == "varying noise":  # Its mean and its noise are taken to be independent, and are not.
        assert error < 0.3
        assert 0.65 < low <= high < 1.15
        return
    assert error < 0.2
    # The softmax's posterior takes the classes to be independent, and their differences suffer.
    assert 0.85 < low <= high < (1.3 if name == "softmax" else 1.15)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_density_is_that_of_numpyro(name, float64):
    family, y, log_likelihood = FAMILIES[name]
    family = jax.tree.map(jnp.asarray, family)
    first, second = np.random.default_rng(2).normal(size=(2, family.num_latents, 24))
    ours = jax.jit(jax.vmap(family.log_prob, (1, 0, 0)))
    change = ours(first, y * 1.0, TASK) - ours(second, y * 1.0, TASK)
    assert_allclose(change, log_likelihood(first) - log_likelihood(second), atol=1e-6)


def test_the_indicators_objective_is_the_mean_of_their_normal_log_density():
    family, mean = families.Indicators(4, log_noise=np.log(0.47)), np.array([0.3, -0.2, 1.1, 0.0])
    f = mean + 0.6 * np.random.default_rng(0).normal(size=(200_000, 4))
    simulated = stats.norm.logpdf([-0.5, -0.5, 1.5, -0.5], f, 0.5).sum(axis=1).mean()
    found = family.expected_log_prob(jnp.asarray(mean), jnp.array([0.36]), 2, 0)
    assert_allclose(found, simulated, atol=0.03)


@pytest.mark.parametrize("y", [0.0, 1.7])
@pytest.mark.parametrize("wrapper", [families.Hurdle, families.VaryingNoise])
def test_a_mean_over_two_latent_values_matches_a_dense_grid(wrapper, y, float64):
    family, line = wrapper(additive.Real(jnp.zeros(1), skew=0.5)), np.linspace(-7, 7, 141)
    mean, variance = np.array([0.4, -0.3]), np.array([0.3, 0.5])
    grid = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    log_probs = jax.vmap(family.log_prob, (0, None, None))(
        mean + variance**0.5 * grid, jnp.array(y), 0
    )
    dense = np.average(log_probs, weights=stats.norm.pdf(grid).prod(axis=1))
    assert_allclose(family.expected_log_prob(mean, variance, np.array(y), 0), dense, rtol=1e-4)


@pytest.mark.parametrize("skew", [-1.5, 0.0, 0.7])
def test_the_real_familys_density_mean_and_quantiles_agree(skew, float64):
    family, grid = additive.Real(jnp.zeros(1), skew=skew), np.linspace(-40, 40, 16001)
    latents, weights = family.at_nodes(jnp.array([0.4]), jnp.array([0.3]))
    log_density = jax.jit(jax.vmap(jax.vmap(family.log_prob, (0, None, None)), (None, 0, None)))
    mass = np.exp(log_density(latents, grid, 0)) @ np.asarray(weights) * (grid[1] - grid[0])
    marginal = jnp.array([0.4]), jnp.array([0.3]), 0
    assert_allclose(mass.sum(), 1, atol=1e-4)
    assert_allclose(family.mean(*marginal), mass @ grid, atol=0.01)
    for level in (0.05, 0.5, 0.95):
        assert_allclose(mass[grid < family.quantile(*marginal, level)].sum(), level, atol=0.005)


@pytest.mark.parametrize("family", [families.Positive(np.zeros(1)), additive.Count()])
def test_a_log_link_ends_as_a_square_root_and_its_mean_is_that_of_its_draws(family):
    damped, variance = dataclasses.replace(family, largest=20.0), np.array([0.5])
    low, far, further = (damped.mean(np.array([f]), variance, 0) for f in (0.0, 100.0, 400.0))
    assert_allclose(low, family.mean(np.zeros(1), variance, 0), rtol=1e-3)
    assert_allclose(further / far, 2, rtol=0.02)
    f = 3 + variance**0.5 * np.random.default_rng(0).normal(size=(20_000, 1))
    keys = jax.random.split(jax.random.key(0), len(f))
    draws = jax.jit(jax.vmap(damped.sample, (0, 0, None)))(keys, f, 0)
    assert_allclose(damped.mean(np.array([3.0]), variance, 0), draws.mean(), rtol=0.02)


def test_a_count_has_the_same_mean_in_its_likelihood_as_in_predictions():
    family, f, counts = additive.Count(largest=20.0), jnp.array([5.0]), np.arange(600.0)
    chances = np.exp(family.class_log_probs(f, counts, 0))
    assert_allclose(chances @ counts, family.mean(f, 0 * f, 0), rtol=1e-3)
    assert_allclose(chances[41:].sum(), family.survival(f, 0 * f, 0, 40.5), rtol=1e-3)


def test_a_damped_warp_is_undone_and_has_no_kink(float64):
    family = families.Positive(np.zeros(1), 0.0, typical=3.0, spread=0.7, largest=20.0)
    y = np.array([0.1, 19.999, 20.001, 500.0])
    assert_allclose(family.unwarp(family.warp(y)), y)
    assert_allclose(*jax.vmap(family.log_slope)(y[1:3]), atol=1e-3)


@pytest.mark.parametrize("rate", [0.05, 3.0, 40.0, 2e5])
def test_counts_of_any_size_have_scipys_density_and_quantiles(rate):
    family, f, shape = additive.Count(), jnp.log(jnp.array([rate])), np.exp(1.5)
    oracle, levels = stats.nbinom(shape, shape / (shape + rate)), np.array([0.05, 0.5, 0.95, 0.999])
    found = jax.jit(jax.vmap(family.quantile, (None, None, None, 0)))(f, 0 * f, 0, levels)
    assert_allclose(found, oracle.ppf(levels), rtol=0.02)
    assert_allclose(
        jax.vmap(family.log_prob, (None, 0, None))(f, found, 0), oracle.logpmf(found), atol=2e-3
    )


@pytest.mark.slow
def test_vmap_over_draws_of_labels_equals_leaving_rows_out():
    labels, sources = problem()
    masks = np.float32(np.arange(24) % np.c_[[2, 3]] > 0)

    def predict(labels):
        state = additive.fit(labels, sources, additive.Gaussian())
        return additive.condition(state.covariance, labels.rows, state.sites).marginals(
            problem()[0].rows
        )[0]

    together = jax.jit(jax.vmap(lambda mask: predict(dataclasses.replace(labels, weight=mask))))(
        masks
    )
    kept = jax.tree.map(lambda leaf: leaf[masks[1] > 0], labels)
    assert_allclose(together[1], jax.jit(predict)(kept), atol=5e-3)
    assert np.abs(together[0] - together[1]).max() > 0.05


@pytest.mark.slow
def test_gradients_reach_the_features_through_the_whole_fit(float64):
    @jax.jit
    @jax.value_and_grad
    def error(stretch):
        labels, sources = problem(x=X * jnp.array([stretch, 1]))
        state = additive.fit(labels, sources, additive.Gaussian(), additive.Config(num_steps=5))
        mean, _ = additive.condition(state.covariance, labels.rows, state.sites).marginals(
            labels.rows
        )
        return jnp.mean((mean[0] - SIGNAL) ** 2)

    assert_allclose(error(0.7)[1], (error(0.7001)[0] - error(0.6999)[0]) / 2e-4, rtol=1e-3)


def test_a_step_that_is_not_finite_is_reported():
    assert not additive.fit(*problem(), additive.Gaussian()).failed
    assert additive.fit(*problem(np.r_[np.nan, Y[1:]]), additive.Gaussian()).failed


def test_a_class_site_is_never_surer_than_its_likelihood():
    labels, sources = problem(Y > 0)
    weight = np.float32(np.tile([1, 0, 1e-4, 3], 6))
    state = additive.fit(dataclasses.replace(labels, weight=weight), sources, additive.Bernoulli())
    assert (state.sites.precision[0] <= weight / 4 + 1e-4).all()
    assert (state.sites.pull[0, weight == 0] == 0).all()


@pytest.mark.parametrize("name", ["gaussian", "bernoulli"])
def test_new_hyperparameters_bring_their_own_sites(name):
    family, y = (additive.Gaussian(), Y) if name == "gaussian" else FAMILIES[name][:2]
    labels, sources = problem(y)
    start = additive.init(labels, sources, family, terms=[additive.Term(additive.Matern())])
    values = jax.tree.map(lambda value: value + 0.7, start.hyperparameters)
    state = start.with_hyperparameters(values)
    kernel = np.asarray(state.covariance(labels.rows, labels.rows), float)
    mean, variance = state.posterior().marginals(labels.rows)
    if name == "gaussian":
        wanted = kernel - kernel @ np.linalg.solve(kernel + np.eye(24), kernel)
        assert_allclose(variance[0], wanted.diagonal(), rtol=1e-3)
    moved = sites.move(state.family, labels, state.sites, mean, variance, 1.0)
    assert_allclose(moved.pull, state.sites.pull, atol=5e-3)
    assert np.abs(start.sites.pull - state.sites.pull).max() > 0.05


def test_a_steep_likelihoods_sites_start_near_their_labels():
    """At the labels' centre, the lowest ones would have precisions of millions."""
    y = np.linspace(-2, 2, 24, dtype=np.float32)
    family = families.Rescaled(Gumbel(), np.zeros(1), np.full(1, 8.0))
    rows = additive.from_features(y[:, None], TASK, 3)[0]
    found = sites.first_sites(family, additive.Labels(rows, 8 * y, np.ones(24), np.zeros(24)))
    assert found.precision.max() < 1e4
    assert np.abs(found.pull / found.precision - y).max() < 1

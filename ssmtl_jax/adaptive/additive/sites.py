"""Each label's Gaussian stand-in for its likelihood, and how it is moved. All traceable."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul, pytree
from ssmtl_jax._core.shapes import Array, Column, Positions, PyTree, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Points, place

ByLatent = Float[Array, "latents rows"]

# The posterior divides by a site's precision, so it is at least this much for each unit of weight.
_LEAST_PRECISION = 1e-3
_LEAST_WEIGHT = 1e-6
_LEAST_MATCHED_VARIANCE = 0.01
_SOBOL_POINTS = 64
_FAMILY_STEPS = 8


@pytree
class Labels:
    """Labeled rows.

    Attributes:
        rows: Their features and tasks.
        y: Targets or class positions, as floats. If a label has several parts, (labels, parts).
        weight: The power of each label's likelihood. Zero for padding.
        offset: What is added to the latent value, such as a log exposure.
    """

    rows: Points
    y: Float[Array, "labels ..."]
    weight: Column
    offset: Column

    @property
    def place(self) -> Positions:
        """What the family is told of each label: its task, or in a label matrix its output."""
        return place(self.rows)


@pytree
class Sites:
    """log p(y | f) ≈ pull · f - precision · f² / 2."""

    precision: ByLatent
    pull: ByLatent

    def take(self, rows: np.ndarray) -> "Sites":
        """The sites `rows`, on the host. One numbered -1 is padding, and says nothing."""
        precision = np.where(rows >= 0, self.precision[:, rows], _LEAST_PRECISION * _LEAST_WEIGHT)
        return Sites(precision, self.pull[:, rows] * (rows >= 0))


@functools.cache
def quadrature(num_latents: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights for a standard normal: Gauss-Hermite's, or whitened Sobol points."""
    if num_latents == 1:
        nodes, weights = np.polynomial.hermite_e.hermegauss(16)
        return nodes[:, None], weights / weights.sum()
    from scipy import stats

    nodes = stats.norm.ppf(stats.qmc.Sobol(num_latents, rng=0).random(_SOBOL_POINTS))
    nodes = np.r_[nodes, -nodes]
    moments = nodes.T @ nodes / len(nodes)
    if 2 * num_latents > _SOBOL_POINTS:
        moments = np.diag(moments.diagonal())  # So few points cannot decorrelate so many values.
    whitened = np.linalg.solve(np.linalg.cholesky(moments), nodes.T).T
    return whitened, np.full(len(nodes), 1 / len(nodes))


def at_nodes(mean: Array, variance: Array) -> tuple[Array, Array]:
    """The quadrature's latent values (nodes, latents) for one row, and their weights."""
    nodes, weights = (part.astype(mean.dtype) for part in quadrature(len(mean)))
    return mean + jnp.sqrt(variance) * nodes, weights


def expected_log_likelihood(
    family: Family, labels: Labels, mean: ByLatent, variance: ByLatent
) -> Scalar:
    def one_label(mean: Array, variance: Array, y: Scalar, task: Scalar) -> Scalar:
        latents, weights = at_nodes(mean, variance)
        return matmul(weights, jax.vmap(family.log_prob, (0, None, None))(latents, y, task))

    values = jax.vmap(one_label)((mean + labels.offset).T, variance.T, labels.y, labels.place)
    return jnp.sum(labels.weight * values)


def _natural_sites(family: Family, labels: Labels, mean: ByLatent, variance: ByLatent) -> Sites:
    """Where a whole natural-gradient step leads, from these marginals of the latent values."""
    slope, bend = jax.grad(expected_log_likelihood, (2, 3))(family, labels, mean, variance)
    # A likelihood may be flat, or bend the wrong way. The site then keeps the slope alone.
    least = _LEAST_WEIGHT if family.is_gaussian else jnp.maximum(labels.weight, _LEAST_WEIGHT)
    precision = jnp.maximum(-2 * bend, _LEAST_PRECISION * least)
    return Sites(precision, slope + precision * mean)


def _log_ratios(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent
) -> Float[Array, "rows nodes"]:
    """log p(y | f) less the site, for one of the labels that a weight above one stands for."""

    def one_label(mean: Array, variance: Array, site: Sites, label: tuple) -> Array:
        (y, weight, offset, task), latents = label, at_nodes(mean, variance)[0]
        true = jax.vmap(family.log_prob, (0, None, None))(latents + offset, y, task)
        stand_in = jnp.sum(latents * (site.pull - site.precision * latents / 2), axis=1)
        return (weight * true - stand_in) / jnp.maximum(weight, 1)

    columns = labels.y, labels.weight, labels.offset, labels.place
    return jax.vmap(one_label, (1, 1, 1, 0))(mean, variance, sites, columns)


def _matched_sites(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent
) -> Sites:
    """Expectation propagation's step: the sites that give the true likelihoods' moments."""
    # The step divides by the variance, so a tiny one would blow rounding errors up.
    variance = jnp.maximum(variance, _LEAST_MATCHED_VARIANCE)
    nodes, weights = (part.astype(mean.dtype) for part in quadrature(len(mean)))
    chances = jax.nn.softmax(_log_ratios(family, labels, sites, mean, variance) + np.log(weights))
    # These moments are in the marginal's own standard units.
    shift = matmul(chances, nodes).T
    spread = jnp.maximum(matmul(chances, nodes**2).T - shift**2, 0.25)
    count, deviation = jnp.maximum(labels.weight, 1) * (labels.weight > 0), jnp.sqrt(variance)
    precision = sites.precision + count * (1 / spread - 1) / variance
    precision = jnp.maximum(precision, _LEAST_PRECISION * jnp.maximum(labels.weight, _LEAST_WEIGHT))
    change = (precision - sites.precision) * (mean + deviation * shift) + count * shift / deviation
    return Sites(precision, sites.pull + change)


def site_evidence(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent
) -> Scalar:
    """The labels' part of log p(y), from which the posterior's divergence is still to be taken."""
    expected = expected_log_likelihood(family, labels, mean, variance)
    if not family.matches_moments:
        return expected
    # Expectation propagation has log E[p / site] where the lower bound has E[log p / site].
    log_ratios = _log_ratios(family, labels, sites, mean, variance)
    weights = quadrature(len(mean))[1].astype(mean.dtype)
    gaps = jax.nn.logsumexp(log_ratios, axis=1, b=weights) - matmul(log_ratios, weights)
    return expected + matmul(gaps, jnp.maximum(labels.weight, 1) * (labels.weight > 0))


def first_sites(family: Family, labels: Labels) -> Sites:
    mean = jnp.zeros((family.num_latents, len(labels.y)), labels.y.dtype)
    if family.matches_moments:
        # From the base rates: a start at even odds would first shrink the scales for a rare class.
        return _natural_sites(family, labels, mean, mean + 1)
    if (guesses := jax.vmap(family.start)(labels.y, labels.place)) is not None:
        mean += guesses.T - labels.offset
    return _natural_sites(family, labels, mean, jnp.full_like(mean, 0.1))


def move(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent, rate: float
) -> Sites:
    """A share `rate` of a step, from the marginals that these sites give."""
    if family.matches_moments:
        target = _matched_sites(family, labels, sites, mean, variance)
    else:
        target = _natural_sites(family, labels, mean, variance)
    return jax.tree.map(lambda now, then: now + rate * (then - now), sites, target)


def settle_sites(
    marginals: Callable[[Sites], tuple[ByLatent, ByLatent]],
    family: Family,
    labels: Labels,
    config: Config,
) -> tuple[Family, Sites]:
    """Fit the sites and the family under a fixed kernel, whose posterior gives `marginals`."""
    optimizer = optax.adam(config.learning_rate / 5, b1=0.7, b2=0.9)

    def sweep(carry: tuple[PyTree, Sites, PyTree], _: None) -> tuple[PyTree, None]:
        fields, sites, state = carry
        moments = marginals(sites)

        def loss(fields: PyTree) -> Scalar:
            moved = family.with_learnt(fields)
            return -expected_log_likelihood(moved, labels, *moments) - moved.log_prior()

        def climb(_: Scalar, pair: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            changes, state = optimizer.update(jax.grad(loss)(pair[0]), pair[1])
            return optax.apply_updates(pair[0], changes), state

        fields, state = jax.lax.fori_loop(0, _FAMILY_STEPS, climb, (fields, state))
        sites = move(family.with_learnt(fields), labels, sites, *moments, config.site_rate)
        return (fields, sites, state), None

    start = family.learnt(), first_sites(family, labels), optimizer.init(family.learnt())
    fields, sites, _ = jax.lax.scan(sweep, start, length=config.settling_sweeps)[0]
    return family.with_learnt(fields), sites

"""Each label's Gaussian stand-in for its likelihood, and how it is moved. All traceable."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul, pytree
from ssmtl_jax._core.shapes import Array, Column, PyTree, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.kernels import Rows

ByLatent = Float[Array, "latents rows"]

# The posterior divides by a site's precision, so it is at least this much for each unit of weight.
_LEAST_PRECISION = 1e-3
_LEAST_WEIGHT = 1e-6
_SOBOL_POINTS = 64
_FAMILY_STEPS = 8


@pytree
class Labels:
    """Labeled rows.

    Attributes:
        rows: Their features and tasks.
        y: Targets or class positions, as floats.
        weight: The power of each label's likelihood. Zero for padding.
        offset: What is added to the latent value, such as a log exposure.
    """

    rows: Rows
    y: Column
    weight: Column
    offset: Column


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

    values = jax.vmap(one_label)((mean + labels.offset).T, variance.T, labels.y, labels.rows.task)
    return jnp.sum(labels.weight * values)


def target_sites(family: Family, labels: Labels, mean: ByLatent, variance: ByLatent) -> Sites:
    """Where a whole natural-gradient step leads, from these marginals of the latent values."""
    slope, bend = jax.grad(expected_log_likelihood, (2, 3))(family, labels, mean, variance)
    # A likelihood may be flat, or bend the wrong way. The site then keeps the slope alone.
    precision = jnp.maximum(-2 * bend, _LEAST_PRECISION * jnp.maximum(labels.weight, _LEAST_WEIGHT))
    return Sites(precision, slope + precision * mean)


def first_sites(family: Family, labels: Labels) -> Sites:
    guesses = jax.vmap(family.guess)(labels.y) - labels.offset
    mean = jnp.broadcast_to(guesses, (family.num_latents, len(guesses)))
    return target_sites(family, labels, mean, jnp.full_like(mean, 0.1))


def move(sites: Sites, target: Sites, rate: float) -> Sites:
    return jax.tree.map(lambda now, then: now + rate * (then - now), sites, target)


def settle_sites(
    marginals: Callable[[Sites], tuple[ByLatent, ByLatent]],
    family: Family,
    labels: Labels,
    config: Config,
) -> tuple[Family, Sites]:
    """Fit the sites and the family under a fixed kernel, whose posterior gives `marginals`."""
    optimizer = optax.adam(config.learning_rate / 5, b1=0.7, b2=0.9)

    def sweep(carry: tuple[Family, Sites, PyTree], _: None) -> tuple[PyTree, None]:
        family, sites, state = carry
        given = labels, *marginals(sites)
        slope = jax.grad(lambda f: -expected_log_likelihood(f, *given) - f.log_prior())

        def climb(_: Scalar, pair: tuple[Family, PyTree]) -> tuple[Family, PyTree]:
            changes, state = optimizer.update(slope(pair[0]), pair[1])
            return optax.apply_updates(pair[0], changes), state  # type: ignore[return-value]

        family, state = jax.lax.fori_loop(0, _FAMILY_STEPS, climb, (family, state))
        return (family, move(sites, target_sites(family, *given), config.site_rate), state), None

    start = family, first_sites(family, labels), optimizer.init(family)  # type: ignore[arg-type]
    return jax.lax.scan(sweep, start, length=config.settling_sweeps)[0][:2]

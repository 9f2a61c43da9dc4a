"""Each label's Gaussian stand-in for its likelihood, and how it is moved. All traceable."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul, pytree
from ssmtl_jax._core.shapes import Array, Column, Scalar
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.kernels import Rows

ByLatent = Float[Array, "latents rows"]

# The posterior divides by a site's precision, so it is at least this much for each unit of weight.
_LEAST_PRECISION = 1e-3
_LEAST_WEIGHT = 1e-6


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

    count = max(64, 1 << (2 * num_latents).bit_length())
    nodes = stats.norm.ppf(stats.qmc.Sobol(num_latents, rng=0).random(count))
    nodes = np.r_[nodes, -nodes]
    whitened = np.linalg.solve(np.linalg.cholesky(nodes.T @ nodes / len(nodes)), nodes.T).T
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

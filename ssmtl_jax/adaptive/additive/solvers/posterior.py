"""What every solver gives: marginals, joint covariances and joint draws. All traceable."""

from collections.abc import Callable
from typing import dataclass_transform

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import bucket, full_precision, namespace, project, pytree
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.inputs import Points, Rows, as_cells, joined
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.sites import ByLatent, Sites
from ssmtl_jax.adaptive.additive.solvers.prior_draws import draw_prior, normals

Draws = Float[Array, "latents _ count"]

_ROWS_AT_ONCE = pieces.TILE
_LATENTS_AT_ONCE = 8


@dataclass_transform(frozen_default=True)
class Posterior:
    """The latent values of any rows, without any offset.

    A subclass is a pytree. It has these three fields, and the first three methods.
    """

    covariance: Covariance
    labeled: Points
    sites: Sites

    def __init_subclass__(cls) -> None:
        pytree(cls)

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        """Their means and variances, each (latents, rows).

        It may save time to promise that each `run` consecutive rows are of one task.
        """
        raise NotImplementedError

    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        """Their covariances, for all latent values or for those at the positions `latents`."""
        raise NotImplementedError

    def means_given(self, pulls: Draws) -> Callable[[Points], Draws]:
        """The posterior mean as a function of rows, with each of these as the sites' pulls."""
        raise NotImplementedError

    def variances_of_sums(
        self, rows: Points, weights: Float[Array, "latents sums rows"]
    ) -> Float[Array, " sums"]:
        """Of weighted sums over the latent values and the rows."""
        total = 0
        for start in range(0, len(weights), _LATENTS_AT_ONCE):
            latents = np.arange(start, min(start + _LATENTS_AT_ONCE, len(weights)))
            pulled = project(weights[latents], self.joint(rows, latents))
            total += (pulled * weights[latents]).sum(axis=(0, 2))
        return total

    def points(self, rows: Rows) -> Points:
        """All outputs of the `rows`, row by row."""
        return self.covariance.points(rows)

    def sample(self, key: Key, rows: Points, count: int) -> Float[Array, "count latents rows"]:
        """Joint draws, in time and memory linear in the rows."""
        return _sample(self, key, rows, count)

    def sample_for_host(self, key: Key, rows: Points, count: int) -> Float[Array, "count _ rows"]:
        """Such draws as a NumPy array, by whatever way compiles least. Not traceable."""
        return np.asarray(self.sample(key, rows, bucket(count, 16)))[:count]


def draw_posterior(posterior: Posterior, key: Key, points: Points, count: int) -> Array:
    """Matheron's rule: a draw from the prior, plus the posterior mean of its errors at the labels.

    Each site is an observation with noise, so those errors include a draw of that noise.
    """
    xp, covariance, sites = namespace(posterior, key, points), posterior.covariance, posterior.sites
    labeled, asked = as_cells(posterior.labeled), as_cells(points)
    prior_key, noise_key = jax.random.split(key)
    num_latents, num_labeled = len(sites.pull), len(labeled.rows.task)
    rows = joined(labeled.rows, asked.rows)
    prior = draw_prior(prior_key, covariance, rows, num_labeled, num_latents * count)
    precision = sites.precision[..., None]
    at_labels = prior[labeled.row, labeled.output].reshape(-1, num_latents, count).swapaxes(0, 1)
    noise = xp.sqrt(precision) * normals(noise_key, at_labels.shape, at_labels.dtype)
    means = posterior.means_given(sites.pull[..., None] - precision * at_labels - noise)

    # In place and by row numbers, as blocks of the draws or rows would be further copies of them.
    total, size = len(rows.task), min(_ROWS_AT_ONCE, len(asked.rows.task))

    def correct(carry: tuple[Scalar, Array]) -> tuple[Scalar, Array]:
        done, draws = carry
        start = xp.minimum(done, total - size)  # The last block overlaps the one before it.
        numbers = start + xp.arange(size)
        found = xp.moveaxis(means(covariance.points(rows[numbers])), 0, 1)
        found = found.reshape(size, *draws.shape[1:]) * (numbers >= done)[:, None, None]
        return done + size, pieces.with_rows(draws, start, draws[numbers] + found)

    draws = pieces.repeat(correct, -(-len(asked.rows.task) // size), (num_labeled, prior))[1]
    return draws[num_labeled + asked.row, asked.output].reshape(-1, num_latents, count).T


_sample = safe_jit(full_precision(draw_posterior), static_argnames="count")

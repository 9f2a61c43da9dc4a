"""What every solver gives: marginals, joint covariances and joint draws. All traceable."""

from collections.abc import Callable
from functools import partial
from typing import dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision, pytree
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.shapes import Array, Key, Positions
from ssmtl_jax.adaptive.additive.covariance import Covariance
from ssmtl_jax.adaptive.additive.inputs import Points, Rows, as_cells, joined
from ssmtl_jax.adaptive.additive.prior_draws import draw_prior
from ssmtl_jax.adaptive.additive.sites import ByLatent, Sites

Draws = Float[Array, "latents _ count"]

_ROWS_AT_ONCE = 128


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

    def points(self, rows: Rows) -> Points:
        """All outputs of the `rows`, row by row."""
        return self.covariance.points(rows)

    def sample(self, key: Key, rows: Points, count: int) -> Float[Array, "count latents rows"]:
        """Joint draws, in time and memory linear in the rows."""
        return _sample(self, key, rows, count)


@partial(safe_jit, static_argnames="count")
@full_precision
def _sample(posterior: Posterior, key: Key, points: Points, count: int) -> Array:
    """Matheron's rule: a draw from the prior, plus the posterior mean of its errors at the labels.

    Each site is an observation with noise, so those errors include a draw of that noise.
    """
    covariance, sites = posterior.covariance, posterior.sites
    labeled, asked = as_cells(posterior.labeled), as_cells(points)
    prior_key, noise_key = jax.random.split(key)
    num_latents, num_labeled = len(sites.pull), len(labeled.rows.task)
    rows = joined(labeled.rows, asked.rows)
    prior = draw_prior(prior_key, covariance, rows, num_labeled, num_latents * count)
    precision = sites.precision[..., None]
    at_labels = prior[labeled.row, labeled.output].reshape(-1, num_latents, count).swapaxes(0, 1)
    noise = jnp.sqrt(precision) * jax.random.normal(noise_key, at_labels.shape, at_labels.dtype)
    means = posterior.means_given(sites.pull[..., None] - precision * at_labels - noise)

    # In place and by row numbers, as blocks of the draws or rows would be further copies of them.
    total, size = len(rows.task), min(_ROWS_AT_ONCE, len(asked.rows.task))
    blocks = num_labeled + jnp.arange(-(-len(asked.rows.task) // size) * size).reshape(-1, size)

    def correct(draws: Array, numbers: Positions) -> tuple[Array, None]:
        found = jnp.moveaxis(means(covariance.points(rows[numbers.clip(max=total - 1)])), 0, 1)
        return draws.at[numbers].add(found.reshape(size, *draws.shape[1:]), mode="drop"), None

    draws = jax.lax.scan(correct, prior, blocks)[0][num_labeled + asked.row, asked.output]
    return draws.reshape(-1, num_latents, count).T

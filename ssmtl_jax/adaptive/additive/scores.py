"""Class probabilities, and how well a fit explains its own labels. All traceable."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision, matmul
from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive.families import Family, Latents
from ssmtl_jax.adaptive.additive.learning import State
from ssmtl_jax.adaptive.additive.sites import Labels, at_nodes, site_evidence
from ssmtl_jax.adaptive.additive.solvers import exact

_LOG_SHARPNESS = np.linspace(-0.6, 1, 33, dtype=np.float32)


class Scores(NamedTuple):
    """Of one fit.

    Attributes:
        evidence: The estimate of log p(y).
        log_prior: Of the hyperparameters, up to a constant.
        left_out: Σ log p(y_i | the other labels).
        sharpness: For classes, the factor on the latent means under which the labels best predict
            one another. A Gaussian posterior leaves clear cases too timid.
    """

    evidence: Scalar
    log_prior: Scalar
    left_out: Scalar
    sharpness: Scalar


def _log_odds(log_chances: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """log p - log(1 - p). For the likeliest class, 1 - p is summed, since it would cancel."""
    is_top = jnp.arange(log_chances.shape[-1]) == log_chances.argmax(axis=-1, keepdims=True)
    others = jnp.where(is_top, -jnp.inf, log_chances)
    top_rest = jax.nn.logsumexp(others, axis=-1, keepdims=True)
    return log_chances - jnp.where(is_top, top_rest, jnp.log1p(-jnp.exp(others)))


def class_summary(
    family: Family,
    mean: Latents,
    variance: Latents,
    task: Scalar,
    classes: Float[Array, " classes"],
) -> Float[Array, "3 classes"]:
    """For one row: each class's log probability, and the mean and variance of its log odds."""
    latents, weights = at_nodes(mean, variance)
    each_class = jax.vmap(family.log_prob, (None, 0, None))
    log_chances = jax.vmap(each_class, (0, None, None))(latents, classes, task)
    log_odds = _log_odds(log_chances)
    centre = matmul(weights, log_odds)
    overall = jax.nn.logsumexp(log_chances + jnp.log(weights)[:, None], axis=0)
    return jnp.stack([overall, centre, matmul(weights, (log_odds - centre) ** 2)])


@partial(jax.jit, static_argnames="has_classes")
@full_precision
def score(labels: Labels, state: State, has_classes: bool) -> Scores:
    family, sites, task = state.family, state.sites, labels.place
    solved = exact.solve(state.covariance(labels.rows, labels.rows), sites)
    evidence = site_evidence(family, labels, sites, solved.mean, solved.variance)
    # Taking a label's own site out of its marginal leaves what the other labels say of it.
    # A weight of two stands for two labels, of which one is taken out.
    share = 1 / jnp.maximum(labels.weight, 1)
    variance = solved.variance / jnp.maximum(1 - share * sites.precision * solved.variance, 1e-4)
    mean = solved.mean - share * variance * solved.duals

    def log_predictive(mean: Latents, variance: Latents, y: Scalar, task: Scalar) -> Scalar:
        latents, weights = at_nodes(mean, variance)
        log_chances = jax.vmap(family.log_prob, (0, None, None))(latents, y, task)
        return jax.nn.logsumexp(log_chances + jnp.log(weights))

    def left_out(factor: Scalar) -> Scalar:
        moments = (factor * mean + labels.offset).T, variance.T
        return matmul(labels.weight, jax.vmap(log_predictive)(*moments, labels.y, task))

    sharpness = jnp.ones(())
    if has_classes:
        factors, spread = jnp.exp(_LOG_SHARPNESS), state.covariance.config.sharpness_spread
        merits = jax.lax.map(left_out, factors) - (_LOG_SHARPNESS / spread) ** 2 / 2
        sharpness = matmul(jax.nn.softmax(merits), factors)
    return Scores(evidence - solved.divergence, state.log_prior(), left_out(1.0), sharpness)

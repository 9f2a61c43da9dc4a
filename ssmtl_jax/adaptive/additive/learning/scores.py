"""Class probabilities, and how well a fit explains its own labels. On the host."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.compiling import BRIEF
from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.families import Family, Latents, Warped
from ssmtl_jax.adaptive.additive.learning.steps import State, prior_with_slope
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.sites import ByLatent, Labels, Sites, over_labels, site_evidence
from ssmtl_jax.adaptive.additive.solvers import exact

Classes = Float[Array, " classes"]

_LOG_SHARPNESS = np.linspace(-0.6, 1, 33, dtype=np.float32)
# The left-out likelihood is smooth in the sharpness, so it is interpolated from these.
_TRIED_LOG_SHARPNESS = np.array([0, -0.55, -0.25, 0.3, 0.65, 0.95], np.float32)
_INTERPOLATION = np.vander(_LOG_SHARPNESS, 6) @ np.linalg.inv(np.vander(_TRIED_LOG_SHARPNESS))
_LOSS_LEVELS = (np.arange(10, dtype=np.float32) + 0.5) / 10


class Scores(NamedTuple):
    """Of one fit.

    Attributes:
        evidence: The estimate of log p(y).
        log_prior: Of the hyperparameters, up to a constant.
        left_out: Σ log p(y_i | the other labels).
        sharpness: For classes, the factor on the latent means under which the labels best predict
            one another. A Gaussian posterior leaves clear cases too timid.
        marginals: The means and variances of the labels' latent values.
    """

    evidence: Scalar
    log_prior: Scalar
    left_out: Scalar
    sharpness: Scalar
    marginals: tuple[ByLatent, ByLatent]


def _log_odds(log_chances: Float[Array, "*batch classes"]) -> Float[Array, "*batch classes"]:
    """log p - log(1 - p). For the likeliest class, 1 - p is summed, since it would cancel."""
    is_top = jnp.arange(log_chances.shape[-1]) == log_chances.argmax(axis=-1, keepdims=True)
    others = jnp.where(is_top, -jnp.inf, log_chances)
    top_rest = jax.nn.logsumexp(others, axis=-1, keepdims=True)
    return log_chances - jnp.where(is_top, top_rest, jnp.log1p(-jnp.exp(others)))


def _class_log_chances(
    family: Family, mean: Latents, variance: Latents, task: Scalar, classes: Classes
) -> tuple[Float[Array, "nodes classes"], Float[Array, " nodes"]]:
    """Each class's log probability at each node of the quadrature, and the nodes' weights."""
    latents, weights = family.at_nodes(mean, variance)
    each_class = jax.vmap(family.log_prob, (None, 0, None))
    return jax.vmap(each_class, (0, None, None))(latents, classes, task), weights


def class_chances(
    family: Family, mean: Latents, variance: Latents, task: Scalar, classes: Classes
) -> Classes:
    """For one row, the probabilities of some or all `classes`. Traceable and differentiable."""
    log_chances, weights = _class_log_chances(family, mean, variance, task, classes)
    return matmul(weights, jnp.exp(log_chances))


def class_summary(
    family: Family, mean: Latents, variance: Latents, task: Scalar, classes: Classes
) -> Float[Array, "3 classes"]:
    """For one row and all `classes`: each one's probability, and its log odds' mean and variance.

    Traceable.
    """
    log_chances, weights = _class_log_chances(family, mean, variance, task, classes)
    log_odds = _log_odds(log_chances)
    centre = matmul(weights, log_odds)
    return jnp.stack(
        [matmul(weights, jnp.exp(log_chances)), centre, matmul(weights, (log_odds - centre) ** 2)]
    )


def score(labels: Labels, state: State, has_classes: bool) -> tuple[Family, Scores]:
    """The family comes back calibrated."""
    sites, (mean, variance, divergence) = state.sites, solve(state.covariance, labels, state.sites)
    family = calibrate(state.family, labels, sites, lambda: (mean, variance))
    is_timid = has_classes and not family.is_gaussian
    factors = np.exp(_TRIED_LOG_SHARPNESS[: None if is_timid else 1])
    fit, log_prior, left_out = _label_scores(family, labels, sites, mean, variance, factors)
    sharpness, left_out = 1.0, np.asarray(left_out, float)
    if is_timid:
        spread = state.covariance.config.sharpness_spread
        merits = _INTERPOLATION @ (left_out - left_out[0]) - (_LOG_SHARPNESS / spread) ** 2 / 2
        weights = np.exp(merits - merits.max())
        sharpness = weights @ np.exp(_LOG_SHARPNESS) / weights.sum()
    log_prior = log_prior + prior_with_slope(state.covariance)[0]
    evidence, log_prior = float(fit - divergence), float(log_prior)
    return family, Scores(evidence, log_prior, left_out[0], float(sharpness), (mean, variance))


def calibrate(
    family: Family, labels: Labels, sites: Sites, marginals: Callable[[], tuple[ByLatent, ByLatent]]
) -> Family:
    """`family.calibrated`. The labels' `marginals` are asked for only if it has fields to tune."""

    def left_out(tried: Family) -> float:
        return float(
            _label_scores(tried, labels, sites, *marginals(), np.ones(1, np.float32))[2][0]
        )

    return family.calibrated(left_out)


@pieces.whole_or_in_pieces
def solve(covariance: Covariance, labels: Labels, sites: Sites) -> tuple[Array, Array, Scalar]:
    solved = exact.solve(pieces.gram(covariance, labels.rows), sites)
    return solved.mean, solved.variance, solved.divergence


@over_labels
def _label_scores(
    family: Family,
    labels: Labels,
    sites: Sites,
    mean: ByLatent,
    variance: ByLatent,
    factors: Float[Array, " factors"],
) -> tuple[Scalar, Scalar, Float[Array, " factors"]]:
    """Their part of the evidence, the family's log prior, and `left_out` at each sharpness."""
    fit = site_evidence(family, labels, sites, mean, variance)
    mean, variance = _from_the_others(labels, sites, mean, variance)

    def left_out(factor: Scalar) -> Scalar:
        moments = (factor * mean + labels.offset).T, variance.T
        return matmul(
            labels.weight, jax.vmap(family.log_predictive)(*moments, labels.y, labels.place)
        )

    return fit, family.log_prior(), jax.lax.map(left_out, factors)


def _from_the_others(
    labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent
) -> tuple[ByLatent, ByLatent]:
    """Taking a label's own site out of its marginal leaves what the other labels say of it."""
    # A weight of two stands for two labels, of which one is taken out.
    share = 1 / jnp.maximum(labels.weight, 1)
    variance = variance / jnp.maximum(1 - share * sites.precision * variance, 1e-4)
    return mean - share * variance * (sites.pull - sites.precision * mean), variance


@functools.partial(over_labels, options=BRIEF)
def left_out_numbers(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent
) -> Float[Array, "5 labels"]:
    """From the other labels: each one's log density, quantile loss, latent mean and residuals.

    Those are in deviations of its own task's noise, and of the common noise, if the family is
    `Warped`. The loss is zero for labels of several parts.
    """

    def one_label(mean: Latents, variance: Latents, y: Array, task: Scalar) -> Array:
        loss, residuals = jnp.zeros((), mean.dtype), jnp.zeros(2, mean.dtype)
        if family.num_parts == 1:
            # jax 0.12 fails on a NumPy array that is mapped into a function with a custom slope.
            levels = jnp.asarray(_LOSS_LEVELS)
            gaps = y - jax.vmap(family.quantile, (None, None, None, 0))(
                mean, variance, task, levels
            )
            loss = 2 * jnp.mean(gaps * (levels - (gaps < 0)))
        if family.num_parts == 1 and isinstance(family, Warped):
            places = jnp.stack([task, len(family.task_noise) - 1])  # The last has no labels.
            residuals = jax.vmap(family.score, (None, None, None, 0))(mean, variance, y, places)
        return jnp.r_[family.log_predictive(mean, variance, y, task), loss, mean[0], residuals]

    mean, variance = _from_the_others(labels, sites, mean, variance)
    return jax.vmap(one_label)((mean + labels.offset).T, variance.T, labels.y, labels.place).T


@functools.partial(over_labels, options=BRIEF)
def totals(
    family: Family, labels: Labels, mean: ByLatent, variance: ByLatent
) -> Float[Array, " 2"]:
    """Of the sound labels, and of the means that these marginals predict for them."""
    moments = (mean + labels.offset).T, variance.T
    weights = labels.weight * jax.vmap(family.soundness)(*moments, labels.y, labels.place)
    return matmul(jnp.stack([labels.y, jax.vmap(family.mean)(*moments, labels.place)]), weights)

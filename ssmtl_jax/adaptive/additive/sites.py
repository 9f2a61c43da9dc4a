"""Each label's Gaussian stand-in for its likelihood, and how it is moved. All traceable."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import (
    coarse_bucket,
    flat_vector,
    matmul,
    namespace,
    pad_to,
    pytree,
    shaped_like,
)
from ssmtl_jax._core.compiling import BRIEF
from ssmtl_jax._core.shapes import Array, Column, Positions, PyTree, Scalar
from ssmtl_jax.adaptive.additive.ascent import Adam, Vector
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Points, Rows, place
from ssmtl_jax.adaptive.additive.pieces import in_pieces, piece, repeat

ByLatent = Float[Array, "#latents rows"]
"""Precisions and variances have one row for all latent values, if the family shares them."""

# The posterior divides by a site's precision, so it is at least this much for each unit of weight.
_LEAST_PRECISION = 1e-3
_LEAST_WEIGHT = 1e-6
_LONGEST_STEP = 2.0  # of a site's mean, in its own deviations
_LEAST_MATCHED_VARIANCE = 0.01
_FAMILY_STEPS = 8
_FAMILY_RATE = 0.05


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

    def without_features(self, numbers: np.ndarray) -> "Labels":
        """Those labels, as a family sees them. One numbered -1 has no weight. On the host."""
        columns = self.y, self.weight, self.offset, self.place
        y, weight, offset, task = (np.asarray(column)[numbers] for column in columns)
        rows = Rows({}, task[:, None][:, :0], task, weight[:, None][:, :0])
        return Labels(rows, y, weight * (numbers >= 0), offset)


@pytree
class Sites:
    """log p(y | f) ≈ pull · f - precision · f² / 2."""

    precision: ByLatent
    pull: ByLatent

    def systems(self, latents: Array = ...) -> Int[Array, " latents"]:
        """For those latent values, the rows of `precision` that they have. Traceable."""
        return namespace(latents).asarray(np.arange(len(self.pull)) % len(self.precision))[latents]

    def take(self, rows: np.ndarray) -> "Sites":
        """The sites `rows`, on the host. One numbered -1 is padding, and says nothing."""
        precision = np.where(rows >= 0, self.precision[:, rows], _LEAST_PRECISION * _LEAST_WEIGHT)
        return Sites(precision, self.pull[:, rows] * (rows >= 0))


def over_labels(function: Callable[..., PyTree], **options: Any) -> Callable[..., PyTree]:
    """A `piece` for `function(family, labels, ...)`, which few numbers of labels compile again.

    Among its further arguments and its results, each matrix must be (latents, labels).
    """
    program = piece(function, **options)

    @functools.wraps(function)
    def call(family: Family, labels: Labels, *arguments: PyTree, **named: Any) -> PyTree:
        if not in_pieces(family, labels, arguments):
            return program(family, labels, *arguments, **named)
        count = len(labels.y)
        numbers = pad_to(np.arange(count), coarse_bucket(count), value=-1)

        def take(tree: PyTree, kept: Any) -> PyTree:
            return jax.tree.map(lambda a: a[:, kept] if np.ndim(a) == 2 else a, tree)

        given = labels.without_features(numbers), *take(arguments, numbers)
        return take(program(jax.tree.map(np.asarray, family), *given, **named), slice(count))

    return call


def expected_log_likelihood(
    family: Family, labels: Labels, mean: ByLatent, variance: ByLatent
) -> Scalar:
    each_label = (mean + labels.offset).T, variance.T, labels.y, labels.place
    return jnp.sum(labels.weight * jax.vmap(family.expected_log_prob)(*each_label))


def _natural_sites(family: Family, labels: Labels, mean: ByLatent, variance: ByLatent) -> Sites:
    """Where a whole natural-gradient step leads, from these marginals of the latent values."""
    slope, bend = jax.grad(expected_log_likelihood, (2, 3))(family, labels, mean, variance)
    # A likelihood may be flat, or bend the wrong way. The site then keeps the slope alone.
    least = _LEAST_WEIGHT if family.is_gaussian else jnp.maximum(labels.weight, _LEAST_WEIGHT)
    precision = jnp.maximum(-2 * bend * len(variance) / len(mean), _LEAST_PRECISION * least)
    return Sites(precision, slope + precision * mean)


def _log_ratios(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent
) -> Float[Array, "rows nodes"]:
    """log p(y | f) less the site, for one of the labels that a weight above one stands for."""

    def one_label(mean: Array, variance: Array, site: Sites, label: tuple) -> Array:
        (y, weight, offset, task), latents = label, family.at_nodes(mean, variance)[0]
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
    nodes, weights = (part.astype(mean.dtype) for part in family.quadrature)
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
    weights = family.quadrature[1].astype(mean.dtype)
    gaps = jax.nn.logsumexp(log_ratios, axis=1, b=weights) - matmul(log_ratios, weights)
    return expected + matmul(gaps, jnp.maximum(labels.weight, 1) * (labels.weight > 0))


@functools.partial(over_labels, options=BRIEF)
def first_sites(family: Family, labels: Labels) -> Sites:
    """For a Gaussian family they are final."""
    mean = jnp.zeros((family.num_latents, len(labels.y)), labels.y.dtype)
    variance = jnp.ones_like(mean[:1] if family.shares_precision else mean)
    if family.matches_moments:
        # From the base rates: a start at even odds would first shrink the scales for a rare class.
        return _natural_sites(family, labels, mean, variance)
    if (guesses := jax.vmap(family.start)(labels.y, labels.place)) is not None:
        mean += guesses.T - labels.offset
    return _natural_sites(family, labels, mean, 0.1 * variance)


def move(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent, rate: Scalar
) -> Sites:
    """A share `rate` of a step, from the marginals that these sites give."""
    if family.matches_moments:
        target = _matched_sites(family, labels, sites, mean, variance)
    else:
        target = _natural_sites(family, labels, mean, variance)
    if not (family.matches_moments or family.is_gaussian):
        # A heavy tail has a slope but no bend, so a step along it would overshoot. Added precision
        # shortens the step, and vanishes once the slope no longer changes.
        change = target.pull - sites.pull - (target.precision - sites.precision) * mean
        needed = (change / _LONGEST_STEP) ** 2 / jnp.maximum(labels.weight, _LEAST_WEIGHT)
        added = jnp.maximum(needed - target.precision, 0)
        target = Sites(target.precision + added, target.pull + added * mean)
    return jax.tree.map(lambda now, then: now + rate * (then - now), sites, target)


@over_labels
def move_with_slope(
    family: Family, labels: Labels, sites: Sites, mean: ByLatent, variance: ByLatent, rate: Scalar
) -> tuple[Sites, Vector]:
    """`move`, and the objective's gradient in the family's fields.

    A Gaussian family's sites are left alone, since `first_sites` gives them for its next fields.
    """

    def objective(values: PyTree) -> Scalar:
        moved = family.with_learnt(values)
        return expected_log_likelihood(moved, labels, mean, variance) + moved.log_prior()

    slope = flat_vector(jax.grad(objective)(family.learnt()))
    return sites if family.is_gaussian else move(family, labels, sites, mean, variance, rate), slope


def settle_sites(
    marginals: Callable[[Sites], tuple[ByLatent, ByLatent]],
    family: Family,
    labels: Labels,
    sites: Sites,
    sweeps: Scalar,
    config: Config,
) -> tuple[Family, Sites]:
    """Fit the sites and the family under a fixed kernel, whose posterior gives `marginals`."""

    def with_fields(values: Vector) -> Family:
        return family.with_learnt(shaped_like(values, family.learnt()))

    def sweep(carry: tuple[Vector, Adam, Sites]) -> tuple[Vector, Adam, Sites]:
        given = labels, carry[2], *marginals(carry[2]), config.site_rate

        def climb(carry: tuple[Vector, Adam, Sites]) -> tuple[Vector, Adam, Sites]:
            moved, slope = move_with_slope(with_fields(carry[0]), *given)
            adam = carry[1].after(slope)
            return carry[0] + _FAMILY_RATE * adam.direction, adam, moved

        values, adam, moved = repeat(climb, _FAMILY_STEPS if len(carry[0]) else 1, carry)
        return (
            values,
            adam,
            first_sites(with_fields(values), labels) if family.is_gaussian else moved,
        )

    start = flat_vector(family.learnt()).astype(labels.y.dtype)
    values, _, sites = repeat(sweep, sweeps, (start, Adam.at_rest(start), sites))
    return with_fields(values), sites

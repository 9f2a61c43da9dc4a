"""The distribution of new labels under one member, and under a mixture of members."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Real

from ssmtl_jax._core.arrays import namespace
from ssmtl_jax._core.shapes import Array, Column, Positions, Scalar
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.additive.learning.scores import class_chances
from ssmtl_jax.adaptive.additive.pieces import piece
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.members.base import Member
from ssmtl_jax.adaptive.members.calibration import Calibration

ByCell = Float[Array, "cells k"]

Summary = Callable[[Family, Latents, Latents, Scalar, Array], Array]
"""Of one label: from its family, its latent means and variances, its task, and some arguments."""

_HALVINGS = 20


def calibrated_targets(member: Member, calibration: Calibration) -> Targets:
    """With its learnt family. They hold the part of a calibration that its posterior does not."""
    targets, family = member.problem.targets, member.family.noisier(calibration.log_spread)
    return dataclasses.replace(targets, family=family, base=targets.base + calibration.shift)


@dataclasses.dataclass(frozen=True)
class Predictive:
    """One member's, for each of some cells. `summarize` and `expectations` are traceable.

    Attributes:
        mean: Of the latent values, without any offset, and
        variance: their variance.
        task: Each cell's position among the fitted tasks, or the next one for any other.
    """

    targets: Targets
    mean: ByLatent
    variance: ByLatent
    log_exposure: Column
    task: Positions
    output: Positions

    def summarize(self, summary: Summary, arguments: Real[Array, "#cells ..."]) -> Array:
        """(cells, ...), in the family's own units."""
        xp, dtype = namespace(self.targets, self.mean, self.task), self.mean.dtype
        offset = self.targets.offset(self.log_exposure, self.output)
        arguments = xp.broadcast_to(arguments, (*self.output.shape, *arguments.shape[1:]))
        place = self.targets.place(self.task, self.output).astype(np.int32)
        given = self.mean, self.variance, offset.astype(dtype), place, arguments.astype(dtype)
        return _each_cell(self.targets.family, *given, summary=summary)

    def expectations(self) -> ByCell:
        """Each class's probability, or the mean of a number."""
        classes = namespace(self.output).asarray(self.targets.ranks)[self.output]
        return self.targets.decode(self.summarize(expectation, classes), self.task, self.output)

    def quantiles(self, levels: Float[Array, " k"]) -> ByCell:
        found = self.summarize(_quantiles, levels[None])
        return self.targets.decode_labels(found, self.task, self.output)

    def survival(self, values: ByCell) -> ByCell:
        """The probability that a new label is above each of the `values`."""
        targets = self.targets
        centres, scales = targets.units(self.task, self.output)
        thresholds = np.floor(values) + 0.5 if targets.is_whole else values
        chances = self.summarize(_survival, (thresholds - centres) / scales).clip(0, 1)
        low, high = targets.bounds[:, self.output, None]
        return np.where(values < low, 1, np.where(values >= high, 0, chances))


@dataclasses.dataclass(frozen=True)
class Mixture:
    """The model's own distribution: a label comes from one member, which is chosen by weight."""

    weights: list[Scalar]
    members: list[Predictive]

    def average(self, answer: Callable[[Predictive], Array]) -> Array:
        pairs = zip(self.weights, self.members, strict=True)
        return sum(weight * answer(member) for weight, member in pairs)

    def expectations(self) -> ByCell:
        return self.average(Predictive.expectations)

    def survival(self, values: ByCell) -> ByCell:
        return self.average(lambda member: member.survival(values)).clip(0, 1)

    def quantiles(self, levels: Float[Array, " k"]) -> ByCell:
        """By bisection, since each lies between the least and the greatest of the members'."""
        own = np.array([member.quantiles(levels) for member in self.members])
        least, high = own.min(axis=0), own.max(axis=0)
        if len(own) == 1:
            return high
        low, is_whole = least, self.members[0].targets.is_whole
        for _ in range(_HALVINGS):
            if is_whole and np.all(high - low < 1):
                break
            middle = (low + high) / 2
            is_too_low = self.survival(middle) > 1 - levels
            low, high = np.where(is_too_low, middle, low), np.where(is_too_low, high, middle)
        # Where labels are lumped at one value, the bisection has ended just above it.
        high = np.floor(high) if is_whole else high
        return np.where(low == least, least, high)


def expectation(
    family: Family, mean: Latents, variance: Latents, task: Scalar, classes: Array
) -> Array:
    """Each class's probability, or with no `classes` the mean of a number."""
    if len(classes):
        return class_chances(family, mean, variance, task, classes)
    return jnp.reshape(family.mean(mean, variance, task), 1)


def _quantiles(family: Family, mean: Latents, variance: Latents, task: Scalar, at: Array) -> Array:
    return jax.vmap(lambda level: family.quantile(mean, variance, task, level))(at)


def _survival(family: Family, mean: Latents, variance: Latents, task: Scalar, y: Array) -> Array:
    return jax.vmap(lambda one: family.survival(mean, variance, task, one))(y)


@functools.partial(piece, static_argnames="summary")
def _each_cell(
    family: Family,
    mean: ByLatent,
    variance: ByLatent,
    offset: Column,
    place: Positions,
    arguments: Array,
    summary: Summary,
) -> Array:
    each_cell = (mean + offset).T, variance.T, place, arguments
    return jax.vmap(functools.partial(summary, family))(*each_cell)

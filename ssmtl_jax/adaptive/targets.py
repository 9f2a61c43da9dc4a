"""How each kind of target becomes a family and its labels. On the host."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.data.extremes import extreme_values
from ssmtl_jax.data.multiclass import one_versus_rest
from ssmtl_jax.data.tasks import Tasks

_FAR = 8
_UNLIKE = 30
_FEWEST_FOR_A_SPREAD = 5


@dataclasses.dataclass(frozen=True)
class Coding:
    """Between targets and what the family sees.

    Attributes:
        family: The one to start from.
        base: What is added to every latent value, such as the log odds of the base rate.
        units: For real targets, each task's centre and scale, and last those of a new task.
        ranks: The family's number for each class.
        events: For classes, the weight of the labels outside the commonest one.
    """

    family: additive.Family
    base: float = 0.0
    units: Float[Array, "2 _"] | None = None
    ranks: Int[Array, " classes"] = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    events: float = np.inf

    @property
    def num_classes(self) -> int:
        return len(self.ranks)

    def of(self, output: int) -> "Coding":
        return self

    def encode(self, labeled: Tasks) -> tuple[Column, Column]:
        """The labels and their weights, which fade for real targets far beyond all others."""
        y, weights = labeled.labels, _or_ones(labeled.weights, labeled)
        if self.units is None:
            return self.ranks[y] if self.num_classes else y, weights
        centre, scale = self.units[:, labeled.index]
        y = ((y - centre) / scale).clip(-1e6, 1e6)
        return y, weights * (_FAR / np.maximum(np.abs(y), _FAR)) ** 6

    def decode(self, values: Float[Array, "rows k"], task: Positions) -> Float[Array, "rows k"]:
        centre, scale = (0, 1) if self.units is None else self.units[:, task, None]
        return centre + scale * values

    def offsets(self, tasks: Tasks) -> Column:
        return self.base + np.log(_or_ones(tasks.exposure, tasks))

    def as_numbers(self, labeled: Tasks) -> Float[Array, "rows latents"]:
        """Rough stand-ins for the latent values. A label of weight zero has the typical ones."""
        from scipy.stats import rankdata

        y, weights = self.encode(labeled)
        if self.family.num_latents > 1 and self.num_classes:
            numbers = one_versus_rest(y, self.num_classes).T
        else:
            numbers = rankdata(y / _or_ones(labeled.exposure, labeled))[:, None]
        return np.where(weights[:, None] > 0, numbers, numbers[weights > 0].mean(axis=0))


def fit_coding(target: Any, labeled: Tasks, num_tasks: int) -> Coding:
    """`target` is "real", "count", "classes", the ranks of ordered classes, or a `Family`."""
    weights = _or_ones(labeled.weights, labeled)
    if labeled.num_rows and not weights.any():
        raise ValueError("No label has a sample_weight above zero.")
    if isinstance(target, additive.Family):
        return Coding(target)
    if labeled.classes is not None:
        return _code_classes(target, np.bincount(labeled.labels, weights, len(labeled.classes)))
    if target == "real":
        units = _target_units(labeled.subset(weights > 0))
        return Coding(additive.Real(np.zeros(num_tasks)), units=units)
    exposure = weights @ _or_ones(labeled.exposure, labeled)
    return Coding(additive.Count(), float(np.log((weights @ labeled.labels + 0.5) / exposure)))


def _code_classes(target: Any, counts: Float[Array, " classes"]) -> Coding:
    is_ordered, counts = not isinstance(target, str), counts + 0.5
    ranks = np.array(target) if is_ordered else np.arange(len(counts))
    events = float(counts.sum() - counts.max())
    if len(counts) > 2 and not is_ordered:
        return Coding(additive.Softmax(len(counts)), ranks=ranks, events=events)
    below = np.cumsum(counts[np.argsort(ranks)])[:-1]
    cuts = np.log(below / (counts.sum() - below))
    family = additive.Ordinal(np.log(np.diff(cuts))) if len(counts) > 2 else additive.Bernoulli()
    return Coding(family, -float(cuts.mean()), ranks=ranks, events=events)


def _or_ones(values: Column | None, tasks: Tasks) -> Column:
    return np.ones(tasks.num_rows) if values is None else values


def _target_units(labeled: Tasks) -> Float[Array, "2 places"]:
    """Each task's centre and scale, and last those of a new task.

    Tasks share both, so that their levels and slopes can be compared. A task whose targets are
    far from all others, or far more or less spread, gets its own.
    """
    groups = group_rows(labeled.index)
    tasks = np.array([task for task, _ in groups])
    targets = [labeled.labels[rows] for _, rows in groups]
    centres = np.array([np.median(values) for values in targets])
    # From the median deviation, which a wild target or two do not move.
    spreads = (
        np.array([np.median(np.abs(v - c)) for v, c in zip(targets, centres, strict=True)]) / 0.675
    )
    is_known = (spreads > 0) & (labeled.sizes[tasks] >= _FEWEST_FOR_A_SPREAD)
    is_odd = np.zeros(len(tasks), bool)
    if is_known.any():
        within = np.quantile(spreads[is_known], 0.5, method="lower")
        distances = np.abs(centres - np.quantile(centres, 0.5, method="lower"))
        overall = max(within, np.quantile(distances, 0.75, method="lower"))
        is_odd = (distances > 3 * _UNLIKE * overall) | (spreads > _UNLIKE * overall)
        is_odd |= is_known & (3 * _UNLIKE * spreads < within)
        spreads = np.where(is_known, spreads, np.maximum(spreads, np.abs(centres) / 4))
    usual = labeled.labels[~np.isin(labeled.index, tasks[is_odd])]
    usual = usual[~np.isin(usual, extreme_values(usual))]
    units = np.tile([[usual.mean()], [usual.std() or 1.0]], labeled.num_tasks + 1)
    units[:, tasks[is_odd]] = centres[is_odd], np.where(spreads > 0, spreads, units[1, 0])[is_odd]
    return units

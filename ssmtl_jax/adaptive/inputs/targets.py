"""How each kind of target becomes a family and its labels, for one output or many."""

import contextlib
import dataclasses
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax._core.arrays import namespace, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.families import EachOutput, Indicators
from ssmtl_jax.adaptive.inputs.budgets import most_exact_labels
from ssmtl_jax.adaptive.inputs.likelihoods import LIKELIHOODS, Coding, alike_for_all
from ssmtl_jax.data.matrices import naming
from ssmtl_jax.data.multiclass import one_versus_rest
from ssmtl_jax.data.tasks import Tasks

ByCell = Float[Array, "*draws cells k"]

_MANY_CLASSES = 32


@pytree
class Targets:
    """Between the user's targets and what the family sees.

    Attributes:
        family: The one to start from.
        base: What is added to every latent value, such as the log odds of the base rate.
        centres: Of each task's targets, and last of a new task's. With `scales`, they standardize
            real targets, and leave others as they are.
        ranks: The family's number for each class. All outputs have as many as the one with most,
            and the spare ones are never seen.
        class_counts: How many classes each output really has. It is empty for numbers.
        is_standardized: Whether the targets are.
        bounds: Of all that is predicted.
        name: The likelihood's, for numbers.
        is_whole: Whether labels are whole numbers, so that the family's are rounded.
    """

    family: additive.Family
    base: Float[Array, " outputs"]
    centres: Float[Array, "places outputs"]
    scales: Float[Array, "places outputs"]
    ranks: Int[Array, "outputs classes"]
    class_counts: tuple[int, ...] = static()
    is_standardized: bool = static()
    bounds: Float[Array, "2 outputs"]
    name: str = static()
    is_whole: bool = static(default=False)

    @property
    def has_classes(self) -> bool:
        return bool(self.class_counts)

    @property
    def real_ranks(self) -> Int[Array, "outputs classes"]:
        """`ranks`, with -1 for the spare classes. Traceable."""
        is_spare = np.arange(self.ranks.shape[1]) >= np.array(self.class_counts or [0])[:, None]
        return namespace(self.ranks).where(is_spare, -1, self.ranks)

    def encode(self, labeled: Tasks) -> Shaped[Array, "rows outputs ..."]:
        """The labels as the family takes them. On the host."""
        y = labeled.label_matrix
        if self.has_classes:
            return self.ranks[np.arange(y.shape[1]), y]
        if labeled.further_parts is not None:
            return np.c_[y, labeled.further_parts][:, None]
        if not self.is_standardized:
            return y
        return ((y - self.centres[labeled.index]) / self.scales[labeled.index]).clip(-1e6, 1e6)

    def units(self, task: Positions, output: Positions) -> list[Float[Array, "cells 1"]]:
        """The centres and the scales of those cells. Traceable, as are the next four methods."""
        xp = namespace(self, task, output)
        return [xp.asarray(unit)[task, output, None] for unit in (self.centres, self.scales)]

    def decode(self, values: ByCell, task: Positions, output: Positions) -> ByCell:
        """In the targets' units."""
        centres, scales = self.units(task, output)
        low, high = namespace(self, output).asarray(self.bounds)[:, output, None]
        return (centres + scales * values).clip(low, high)

    def decode_labels(self, values: ByCell, task: Positions, output: Positions) -> ByCell:
        """The same for what a label can be, such as a draw or a quantile."""
        decoded = self.decode(values, task, output)
        return decoded.round() if self.is_whole else decoded

    def offset(self, log_exposure: Column, output: Positions) -> Column:
        """What is added to the latent values of those cells."""
        return namespace(self, output).asarray(self.base)[output] + log_exposure

    def place(self, task: Positions, output: Positions) -> Positions:
        """What the family is told of those cells."""
        return output if isinstance(self.family, EachOutput) else task

    def allows(self, y: Shaped[Array, "rows outputs"]) -> bool:
        """Whether these labels lie within the bounds."""
        return self.has_classes or not ((y < self.bounds[0]) | (y > self.bounds[1])).any()

    def as_ranks(self, labeled: Tasks) -> Float[Array, "rows outputs"]:
        """The labels' ranks within each output, and NaN for a blank or a label of weight zero."""
        from scipy.stats import rankdata

        y = self.encode(labeled).reshape(*labeled.has_label.shape, -1)[..., 0]
        y = y / labeled.exposure_or_ones[:, None]
        is_known = labeled.has_label & (labeled.weights_or_ones[:, None] > 0)
        return rankdata(np.where(is_known, y, np.nan), axis=0, nan_policy="omit")

    def as_latents(self, labeled: Tasks) -> Float[Array, "rows latents"]:
        """Rough stand-ins for one output's latent values. Weight zero gives typical ones."""
        numbers = self.as_ranks(labeled)
        is_known = ~np.isnan(numbers[:, 0])
        if self.family.num_latents > 1 and self.has_classes:
            numbers = one_versus_rest(self.encode(labeled)[:, 0], self.ranks.shape[1]).T
        return np.where(is_known[:, None], numbers, numbers[is_known].mean(axis=0))


def possible_targets(recipe: Any, labeled: Tasks, num_tasks: int, is_panel: bool) -> list[Targets]:
    """Those that may suit a `Recipe`, the plainest first. A family has room for `num_tasks`."""
    by_output = _output_codings(recipe, labeled, num_tasks)
    if labeled.outputs is not None:
        return [stacked_targets(alike_for_all([own[0] for own in by_output]), labeled)]
    (codings,) = by_output
    if is_panel and recipe.family is None and recipe.target in LIKELIHOODS:
        counted = labeled.subset(labeled.weights_or_ones > 0)
        codings = LIKELIHOODS[recipe.target].for_series(counted, num_tasks, codings)
    return [stacked_targets([coding], labeled) for coding in codings]


def _output_codings(recipe: Any, labeled: Tasks, num_tasks: int) -> list[list[Coding]]:
    bare, codings = dataclasses.replace(labeled, features=np.zeros((labeled.num_rows, 0))), []
    is_matrix = labeled.outputs is not None
    for number, name in enumerate(labeled.outputs or [None]):
        column = bare.output(number)
        with naming(name) if is_matrix else contextlib.nullcontext():
            column = column.subset(column.labeled)
            if recipe.target == "classes":
                ranks = recipe.ranks[number] if recipe.ranks else None
                given = labeled.most_classes, ranks, recipe.family, is_matrix, recipe.config
                codings.append([_class_coding(column, *given)])
            else:
                codings.append(
                    _number_codings(column, recipe.target, recipe.family, num_tasks, is_matrix)
                )
    return codings


def stacked_targets(codings: list[Coding], labeled: Tasks) -> Targets:
    families, bases, units, ranks, names, bounds, are_whole = zip(*codings, strict=True)
    unchanged = np.tile([[0.0], [1.0]], labeled.num_tasks + 1)
    centres, scales = np.stack([unchanged if pair is None else pair for pair in units], axis=2)
    family = families[0]
    if labeled.outputs is not None:
        family = EachOutput(jax.tree.map(lambda *leaves: np.stack(leaves), *families))
    counts = () if labeled.classes is None else tuple(map(len, labeled.output_classes))
    return Targets(
        family,
        np.array(bases),
        centres,
        scales,
        np.stack(ranks),
        counts,
        units[0] is not None,
        np.transpose(bounds),
        names[0],
        are_whole[0],
    )


def _check_weights(labeled: Tasks) -> None:
    if labeled.num_rows and not labeled.weights_or_ones.any():
        raise ValueError("No label has a sample_weight above zero.")


def _number_codings(
    labeled: Tasks, target: str, family: additive.Family | None, num_tasks: int, is_matrix: bool
) -> list[Coding]:
    if not labeled.num_rows:
        raise ValueError("It has no label, so its units are unknown. Give one, or drop it.")
    _check_weights(labeled)
    num_tasks = 1 if is_matrix else num_tasks
    y, weights, exposure = labeled.labels, labeled.weights_or_ones, labeled.exposure
    if family is not None:
        y = y if labeled.further_parts is None else np.c_[y, labeled.further_parts]
        task, offset = (
            labeled.index.clip(max=num_tasks - 1),
            None if exposure is None else np.log(exposure),
        )
        return [
            Coding(additive.rescaled(family, y, task, weights, offset), name=type(family).__name__)
        ]
    likelihood = LIKELIHOODS[target]
    codings = (is_matrix and likelihood.for_matrix) or likelihood.codings
    return codings(labeled.subset(weights > 0), num_tasks)


def _class_coding(
    labeled: Tasks,
    num_classes: int,
    order: tuple[int, ...] | None,
    family: additive.Family | None,
    is_matrix: bool,
    config: additive.Config,
) -> Coding:
    _check_weights(labeled)
    counts = np.bincount(labeled.labels, labeled.weights_or_ones, num_classes) + 0.5
    ranks = np.r_[order or (), len(order or ()) : num_classes].astype(int)
    if family is not None:
        _check_sums_to_one(family, num_classes)
        return Coding(additive.rescaled(family, ranks * 1.0, weight=counts), ranks=ranks)
    if num_classes > 2 and order is None:
        softmax = additive.Softmax(num_classes)
        is_costly = labeled.num_rows > most_exact_labels(softmax, config)
        is_many = num_classes > _MANY_CLASSES and is_costly and not is_matrix
        return Coding(Indicators(num_classes) if is_many else softmax, ranks=ranks)
    below = np.cumsum(counts[np.argsort(ranks)])[:-1]
    cuts = np.log(below / (counts.sum() - below))
    family = additive.Ordinal(np.log(np.diff(cuts))) if num_classes > 2 else additive.Bernoulli()
    return Coding(family, -float(cuts.mean()), ranks=ranks)


def _check_sums_to_one(family: additive.Family, num_classes: int) -> None:
    f, classes = np.linspace(0.3, 1, family.num_latents), np.arange(num_classes * 1.0)
    total = float(np.exp(jax.jit(jax.vmap(family.log_prob, (None, 0, None)))(f, classes, 0)).sum())
    if not abs(total - 1) < 1e-3:
        raise ValueError(
            f"y has {num_classes} classes, but {type(family).__name__}'s probabilities of the "
            f"labels 0 to {num_classes - 1} add up to {total:.3g}. Give a family for that many."
        )

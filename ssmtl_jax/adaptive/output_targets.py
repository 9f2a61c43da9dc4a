"""How a label matrix becomes a family and its labels: each output as a target. On the host."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.additive.families import EachOutput
from ssmtl_jax.adaptive.targets import Coding, fit_coding
from ssmtl_jax.data.matrices import naming
from ssmtl_jax.data.tasks import Tasks

ByCell = Shaped[Array, "rows outputs"]


@dataclasses.dataclass(frozen=True)
class OutputCodings:
    """As `Coding`, with an axis for the outputs after that of the rows.

    All outputs have as many classes as the one with most. The spare ones are never seen.
    """

    each: tuple[Coding, ...]

    @functools.cached_property
    def family(self) -> EachOutput:
        families = (coding.family for coding in self.each)
        return EachOutput(jax.tree.map(lambda *leaves: np.stack(leaves), *families))

    @property
    def ranks(self) -> Int[Array, "outputs classes"]:
        return np.stack([coding.ranks for coding in self.each])

    @property
    def num_classes(self) -> int:
        return self.each[0].num_classes

    @property
    def events(self) -> float:
        return sum(coding.events for coding in self.each)

    def of(self, output: int) -> Coding:
        return self.each[output]

    def encode(self, labeled: Tasks) -> tuple[ByCell, ByCell]:
        found = [coding.encode(labeled.output(o)) for o, coding in enumerate(self.each)]
        y, weights = map(np.column_stack, zip(*found, strict=True))
        return y, weights

    def decode(self, values: Float[Array, "rows outputs k"], task: Positions) -> Array:
        return np.stack([own.decode(values[:, o], task) for o, own in enumerate(self.each)], axis=1)

    def offsets(self, tasks: Tasks) -> ByCell:
        return np.column_stack([coding.offsets(tasks) for coding in self.each])

    def as_numbers(self, labeled: Tasks) -> ByCell:
        """The labels' ranks within each output, and NaN for a blank."""
        from scipy.stats import rankdata

        y, weights = self.encode(labeled)
        known = np.where(labeled.has_label & (weights > 0), y, np.nan)
        return rankdata(known, axis=0, nan_policy="omit")


def fit_output_codings(target: Any, labeled: Tasks) -> OutputCodings:
    """`target` is as `fit_coding` takes it, but ranks are given for each output."""
    assert labeled.outputs is not None
    bare, codings = dataclasses.replace(labeled, features=np.zeros((labeled.num_rows, 0))), []
    for number, name in enumerate(labeled.outputs):
        own, own_target = bare.output(number), target
        if labeled.classes is not None:
            most = labeled.most_classes
            own = dataclasses.replace(own, classes=np.arange(most))
            if isinstance(target, tuple):
                own_target = (*target[number], *range(len(target[number]), most))
        with naming(name):
            if labeled.classes is None and not own.labeled.any():
                raise ValueError("It has no label, so its units are unknown. Give one, or drop it.")
            codings.append(fit_coding(own_target, own.subset(own.labeled), num_tasks=1))
    return OutputCodings(tuple(codings))

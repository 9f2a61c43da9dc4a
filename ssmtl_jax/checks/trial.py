"""One case's table and fitted model, which all its checks share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.checks.cases import NUM_LABELED, NUM_ROWS, Case


class Trial:
    """What a check is given.

    Attributes:
        X: The table, whose first rows have labels.
        signal: (rows,), with which the target rises.
        values: (rows,), the true ones of the first output.
        complete: Every row's label, and
        y: the same with blanks past the labeled rows.
        subject: The arguments that make an explanation about the first output and the last class.
    """

    def __init__(self, case: Case) -> None:
        rng, target = np.random.default_rng(0), case.target
        self.case, plan = case, case.plan(rng)
        self.X, self.signal, self.outputs = plan.table, plan.signal, plan.outputs
        self.estimator = clone(target.estimator).set_params(**plan.settings)
        if "column_kinds" not in self.estimator.get_params():  # It takes only numbers.
            self.X = self.X.assign(colour=self.X.colour == "red")
        values = [target.simulate(self.signal, rng) for _ in self.outputs or [None]]
        labels = [target.observe(own, rng) if target.observe else own for own in values]
        self.values = values[0]
        if self.outputs:
            self.complete = pd.DataFrame(dict(zip(self.outputs, labels, strict=True)))
        else:
            self.complete = (pd.DataFrame if labels[0].ndim > 1 else pd.Series)(labels[0])
        self.y, self.later = self.first_labels(NUM_LABELED), slice(NUM_LABELED, None)
        self.has_classes = is_classifier(self.estimator)
        self.bounds = (0, 1) if self.has_classes else target.bounds
        self.subject: dict[str, Any] = {"output": self.outputs[0]} if self.outputs else {}
        if self.has_classes:
            self.subject["of_class"] = max(self.values.tolist())

    def first_labels(self, count: int) -> Any:
        return self.complete[:count].reindex(range(NUM_ROWS))

    @functools.cached_property
    def model(self) -> Any:
        return clone(self.estimator).fit(self.X, self.y)

    @functools.cached_property
    def estimates(self) -> Column:
        return self.estimate(self.model, self.X)

    @property
    def spread(self) -> float:
        """Of the estimates. Tolerances are shares of it."""
        return float(self.estimates.std())

    def estimate(self, model: Any, X: Any) -> Column:
        """For the first output, the probability of the last class, or the mean."""
        return self.of_subject(model.predict_proba(X) if self.has_classes else model.predict(X))

    def of_subject(self, predictions: Any) -> Array:
        """The same from what is shaped like `predict_proba` or `predict`, with any first axes."""
        if self.has_classes:
            return (predictions[0] if self.outputs else predictions)[..., -1]
        return predictions[..., 0] if self.outputs else predictions

    def first_output(self, answers: Any) -> Array:
        """Of a list by output, or an array (rows, outputs, ...)."""
        if not self.outputs:
            return answers
        return answers[0] if isinstance(answers, list) else answers[:, 0]


@dataclasses.dataclass(frozen=True)
class Check:
    """Call it on a `Trial`. It applies to the estimators that have the method that it `needs`."""

    function: Callable[[Trial], None]
    needs: str

    def __call__(self, trial: Trial) -> None:
        self.function(trial)

    def __repr__(self) -> str:
        return self.function.__name__

    def applies_to(self, case: Case) -> bool:
        return callable(getattr(case.target.estimator, self.needs, None))


def check(needs: str = "predict") -> Callable[[Callable[[Trial], None]], Check]:
    return functools.partial(Check, needs=needs)


def require(holds: Any, claim: str) -> None:
    """`claim` says what should be so. A comparison with NaN never holds."""
    if not np.all(holds):
        raise AssertionError(
            f"Not so in {np.size(holds) - np.count_nonzero(holds)} of {np.size(holds)}: {claim}."
        )


def require_close(found: Any, wanted: Any, tolerance: Any, claim: str) -> None:
    gaps = np.abs(np.asarray(found, float) - wanted)
    require(gaps <= tolerance, f"{claim} (the largest gap is {gaps.max():.3g})")


def require_rising(claim: str, *values: Any) -> None:
    """Each is finite or a bound, and at most the next, but for rounding."""
    stacked = np.array(np.broadcast_arrays(*values), float)
    slack = 1e-5 * np.abs(stacked[np.isfinite(stacked)]).max(initial=0)
    require(np.isfinite(stacked[1:-1]), f"these are finite: {claim}")
    require(stacked[:-1] <= stacked[1:] + slack, claim)

"""What is being explained: which model, and which of its predictions."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import exprel, stdtrit
from sklearn.utils.validation import check_is_fitted

from ssmtl_jax.adaptive import AdaptiveModel
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.estimators.adaptive_base import AdaptiveEstimator
from ssmtl_jax.explain.calculations.contrasts import Quantity
from ssmtl_jax.explain.calculations.effects import Estimates


class Subject(NamedTuple):
    model: AdaptiveModel
    quantity: Quantity
    unit: str

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the most that the prediction can be."""
        targets = self.model.problem.targets
        low, high = (0, 1) if targets.has_classes else targets.bounds[:, self.quantity.output]
        return low, high

    @property
    def change_bounds(self) -> tuple[float, float]:
        """The same for a difference of two predictions."""
        low, high = self.bounds
        return low - high, high - low


def trained_model(estimator: Any) -> AdaptiveModel:
    if not isinstance(estimator, AdaptiveEstimator):
        raise TypeError(
            "This explains an AdaptiveMTLClassifier or AdaptiveMTLRegressor, not a "
            f"{type(estimator).__name__}. From a Pipeline, pass its last step."
        )
    check_is_fitted(estimator)
    estimator.model_.check_trained()
    return estimator.model_


def read_subject(estimator: Any, output: Any, of_class: Any) -> Subject:
    model = trained_model(estimator)
    outputs, classes, number = model.labeled.outputs, model.labeled.classes, 0
    if outputs is not None:
        number = _position(output, list(outputs), "output")
        classes = None if classes is None else classes[number]
    elif output is not None:
        raise ValueError("output is for a label matrix, and this model has one target.")
    if classes is None:
        if of_class is not None:
            raise ValueError("of_class is for a classifier, and this model predicts numbers.")
        return Subject(model, Quantity(number), "the prediction" if output is None else str(output))
    names = classes.tolist()
    position = 1 if of_class is None and len(names) == 2 else _position(of_class, names, "of_class")
    unit = f"the probability of {names[position]!r}" + ("" if output is None else f" in {output}")
    return Subject(model, Quantity(number, position), unit)


def with_interval(
    found: Estimates, level: float, bounds: tuple[Any, Any] = (-np.inf, np.inf)
) -> dict[str, np.ndarray]:
    """Student's t intervals, cut off at the `bounds` of what is possible."""
    mean, variance, freedom, skew = map(np.ravel, found)
    score = stdtrit(freedom, read_tails(level)[1])
    below, above = (score * exprel((own * score).clip(max=50)) for own in (-skew, skew))
    deviation = np.sqrt(variance)
    ends = {"estimate": mean, "low": mean - below * deviation, "high": mean + above * deviation}
    return {name: values.clip(*bounds) for name, values in ends.items()}


def _position(name: Any, names: list[Any], argument: str) -> int:
    if name not in names:
        given = "" if name is None else f", not {name!r}"
        raise ValueError(f"Say which to explain: {argument}= must be one of {names[:30]}{given}.")
    return names.index(name)

"""Class probabilities, and the means and quantiles of numbers. On the host."""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.additive.learning.scores import class_summary
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.members.predictive import Mixture
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.data.multiclass import positive_classes
from ssmtl_jax.data.tasks import Tasks


class Prediction(NamedTuple):
    """Probabilities, and the logits behind them: one problem for two classes, else one for each.

    Attributes:
        probabilities: (rows, classes).
        logit_mean: (rows, problems), of the log odds of a class against the rest.
        logit_deviation: (rows, problems), from the posterior and from the choice of candidate.
    """

    probabilities: np.ndarray
    logit_mean: np.ndarray
    logit_deviation: np.ndarray


def predict(model: AdaptiveModel, tasks: Tasks) -> Prediction:
    """Predict the rows of `tasks`. One that was not in the fit is placed by its rows here.

    On the host.
    """
    if model.labeled.classes is None:
        raise ValueError("This model predicts numbers. Use its AdaptiveMTLRegressor's methods.")
    if model.labeled.outputs is not None:
        raise ValueError("This model has several outputs. Use its estimator's methods.")
    return predict_classes(model, tasks)[0]


@functools.singledispatch
def predict_classes(model: AdaptiveModel, tasks: Tasks) -> list[Prediction]:
    """One for each output."""
    summaries, predictions = Query(model, tasks).answer(_class_summaries), []
    for output, count in enumerate(model.predictor.targets.class_counts):
        chances, mean, deviation = summaries[:, output, :, :count].swapaxes(0, 1)
        chances, shown = chances / chances.sum(axis=1, keepdims=True), positive_classes(count)
        predictions.append(Prediction(chances, mean[:, shown], deviation[:, shown]))
    return predictions


def _class_summaries(mixture: Mixture) -> Float[Array, "cells 3 classes"]:
    """Each class's probability, and the mean and the deviation of its log odds."""
    own = [one.summarize(class_summary, one.targets.ranks[one.output]) for one in mixture.members]
    chances, means, variances = np.moveaxis(np.array(own, float), 2, 0)
    average = functools.partial(np.average, axis=0, weights=mixture.weights)
    deviation = np.sqrt(average(variances + (means - average(means)) ** 2))
    return np.stack([average(chances), average(means), deviation], axis=1)


@functools.singledispatch
def class_probabilities(model: AdaptiveModel, tasks: Tasks) -> list[Float[Array, "rows _"]]:
    """For each output. It is quicker than `predict_classes`."""
    chances, counts = expectations(Query(model, tasks)), model.predictor.targets.class_counts
    kept = [chances[:, output, :count] for output, count in enumerate(counts)]
    return [part / part.sum(axis=1, keepdims=True) for part in kept]


def expectations(query: Query) -> Float[Array, "rows outputs k"]:
    """Each class's probability, or the mean of a number."""
    return query.answer(lambda mixture: mixture.expectations())


def quantiles(query: Query, levels: Float[Array, " k"]) -> Float[Array, "rows outputs k"]:
    """Of a new label."""
    return query.answer(lambda mixture: mixture.quantiles(levels))


def survival(query: Query, values: Float[Array, " k"]) -> Float[Array, "rows outputs k"]:
    """The probability that a new label is above each of the `values`."""
    return query.answer(lambda mixture: mixture.survival(values))

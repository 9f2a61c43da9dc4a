"""Class probabilities, and the means and quantiles of numbers. On the host."""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Scalar
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.additive.learning.scores import class_summary
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.predictor import expectation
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
    predictor, predictions = model.predictor, []
    summaries = Query(model, tasks).summarize(class_summary, predictor.targets.ranks)
    for output, count in enumerate(predictor.targets.class_counts):
        chances, means, variances = np.moveaxis(summaries[:, :, output, :, :count], 2, 0)
        chances, mean = predictor.average(chances), predictor.average(means)
        deviation = np.sqrt(predictor.average(variances + (means - mean) ** 2))
        chances, shown = chances / chances.sum(axis=1, keepdims=True), positive_classes(count)
        predictions.append(Prediction(chances, mean[:, shown], deviation[:, shown]))
    return predictions


@functools.singledispatch
def class_probabilities(model: AdaptiveModel, tasks: Tasks) -> list[Float[Array, "rows _"]]:
    """For each output. It is quicker than `predict_classes`."""
    chances, counts = expectations(Query(model, tasks)), model.predictor.targets.class_counts
    kept = [chances[:, output, :count] for output, count in enumerate(counts)]
    return [part / part.sum(axis=1, keepdims=True) for part in kept]


def expectations(query: Query) -> Float[Array, "rows outputs k"]:
    """Each class's probability, or the mean of a number."""
    ranks = query.model.predictor.targets.ranks
    return _averaged(query, query.summarize(expectation, ranks))


def quantiles(query: Query, levels: Float[Array, " k"]) -> Float[Array, "rows outputs k"]:
    """Of a new label. The members' quantiles are averaged."""
    return _averaged(query, query.summarize(_quantiles, levels))


def survival(query: Query, values: Float[Array, " k"]) -> Float[Array, "rows outputs k"]:
    """The probability that a new label is above each of the `values`."""
    predictor, targets = query.model.predictor, query.model.predictor.targets
    found = np.zeros((query.tasks.num_rows, query.num_outputs, len(values)))
    # Tasks with units of their own see other values.
    units, group = np.unique(
        np.stack([targets.centres, targets.scales], 1), axis=0, return_inverse=True
    )
    group = group[predictor.place(query.position)]
    for number in np.unique(group):
        centres, scales = units[number, :, :, None]
        chances = predictor.average(query.summarize(_survival, (values - centres) / scales))
        found[group == number] = chances[group == number]
    low, high = targets.bounds[:, :, None]
    return np.where(values < low, 1, np.where(values >= high, 0, found.clip(0, 1)))


def _survival(family: Family, mean: Latents, variance: Latents, task: Scalar, y: Array) -> Array:
    return jax.vmap(lambda one: family.survival(mean, variance, task, one))(y)


def _averaged(query: Query, by_member: Array) -> Float[Array, "rows outputs k"]:
    predictor = query.model.predictor
    return predictor.targets.decode(predictor.average(by_member), predictor.place(query.position))


def _quantiles(
    family: Family, mean: Latents, variance: Latents, task: Scalar, levels: Array
) -> Array:
    return jax.vmap(lambda level: family.quantile(mean, variance, task, level))(levels)

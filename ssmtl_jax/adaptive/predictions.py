"""Class probabilities, and the means and quantiles of numbers. On the host."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.additive.scores import class_summary
from ssmtl_jax.adaptive.model import AdaptiveModel
from ssmtl_jax.adaptive.queries import Query
from ssmtl_jax.adaptive.version1 import average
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
    if model.problem.is_matrix:
        raise ValueError("This model has several outputs. Use its estimator's methods.")
    return predict_classes(model, tasks)[0]


def predict_classes(model: AdaptiveModel, tasks: Tasks) -> list[Prediction]:
    """One for each output."""
    query, classes = Query(model, tasks), model.labeled.classes
    if model.version1 is not None:
        return [_as_in_version1(model, model.version1, query)]
    found = query.summarize(class_summary, model.problem.coding.ranks)
    if not model.problem.is_matrix:
        return [_prediction(model, found)]
    return [_prediction(model, found[:, :, o, :, : len(own)]) for o, own in enumerate(classes)]


def _prediction(model: AdaptiveModel, found: Float[Array, "members rows 3 classes"]) -> Prediction:
    probabilities, shown = (
        _averaged(model, np.exp(found[:, :, 0])),
        positive_classes(found.shape[3]),
    )
    means, variances = found[:, :, 1, shown], found[:, :, 2, shown]
    mean = _averaged(model, means)
    deviation = np.sqrt(_averaged(model, variances + (means - mean) ** 2))
    return Prediction(probabilities / probabilities.sum(axis=1, keepdims=True), mean, deviation)


def predict_numbers(
    model: AdaptiveModel, tasks: Tasks, levels: Array | None = None
) -> Float[Array, "rows ... k"]:
    """The predictive mean, as one column; or the quantiles at `levels`, (k,) or the result's shape.

    A label matrix has an axis for its outputs. The members' quantiles are averaged.
    """
    return numbers(Query(model, tasks), levels)


def numbers(query: Query, levels: Array | None = None) -> Float[Array, "rows ... k"]:
    summary = _mean if levels is None else _quantiles
    found = query.summarize(summary, np.atleast_1d(0.5 if levels is None else levels))
    return query.model.problem.coding.decode(_averaged(query.model, found), query.place)


def expectations(query: Query) -> Float[Array, "rows outputs k"]:
    """Each class's probability, or the mean of a number."""
    model, coding = query.model, query.model.problem.coding
    if coding.num_classes:
        found = _averaged(model, np.exp(query.summarize(class_summary, coding.ranks)[..., 0, :]))
    else:
        found = numbers(query)
    return found.reshape(query.tasks.num_rows, query.num_outputs, -1)


def _averaged(model: AdaptiveModel, values: Float[Array, "members ..."]) -> Array:
    return sum(member.weight * own for member, own in zip(model.members, values, strict=True))


def _mean(family: Any, mean: Array, variance: Array, task: Array, _: Array) -> Array:
    return jnp.reshape(family.mean(mean, variance, task), 1)


def _quantiles(family: Any, mean: Array, variance: Array, task: Array, levels: Array) -> Array:
    return jax.vmap(lambda level: family.quantile(mean, variance, task, level))(levels)


def _as_in_version1(model: AdaptiveModel, sharing: average.Sharing, query: Query) -> Prediction:
    maps: Any = model.problem.prepared.maps
    kept = [candidate for candidate in model.candidates if candidate.weight > 0]
    loadings = [sharing.loadings(candidate, query.new) for candidate in kept]
    return Prediction(
        *average.predict(model.labeled, maps, kept, loadings, model.sharpness, query.tasks)
    )

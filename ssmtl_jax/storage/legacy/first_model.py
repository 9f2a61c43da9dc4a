"""The adaptive model of format 1 predicts as it did, and is learnt anew for anything else."""

import dataclasses
import functools
from typing import Any, NoReturn

import numpy as np

from ssmtl_jax._core.arrays import pytree
from ssmtl_jax._core.shapes import TaskMatrix
from ssmtl_jax.adaptive import AdaptiveModel, Candidate, Prediction, Predictor
from ssmtl_jax.adaptive.ensemble import locate
from ssmtl_jax.adaptive.fitting import learn
from ssmtl_jax.adaptive.inputs.training import Recipe, TrainingSet
from ssmtl_jax.adaptive.predicting.predictions import class_probabilities, predict_classes
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.ledger.keys import repeats, value_keys
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.rows import RowRelatedness
from ssmtl_jax.storage.legacy import logistic_average
from ssmtl_jax.storage.legacy.first_features import FeatureMaps, as_features
from ssmtl_jax.storage.legacy.logistic_average import LogisticCandidate, Sharing
from ssmtl_jax.storage.legacy.second_ledger import old_ledger
from ssmtl_jax.storage.legacy.second_preparation import old_prepared
from ssmtl_jax.storage.records import Schema, by_fields


@pytree
class _Untraceable(Predictor):
    """It serves `explain` and `suggest`. Called, it would not give what `predict` does."""

    def __call__(self, *arguments: Any, **options: Any) -> NoReturn:
        raise ValueError("A model from a file of format 1 is no JAX function. Call update first.")

    sample = __call__


class FirstModel(AdaptiveModel):
    """`update` turns it into a plain `AdaptiveModel`."""

    def __init__(
        self,
        training: TrainingSet,
        maps: FeatureMaps,
        sharing: Sharing,
        averaged: tuple[LogisticCandidate, ...],
        sharpness: float,
    ) -> None:
        names = [field.name for field in dataclasses.fields(Candidate)]
        candidates = tuple(Candidate(*(getattr(one, name) for name in names)) for one in averaged)
        vars(self).update(
            training=training,
            maps=maps,
            sharing=sharing,
            averaged=averaged,
            sharpness=sharpness,
            candidates=candidates,
        )

    @functools.cached_property
    def members(self) -> tuple:  # type: ignore[override]
        return learn(self.training).members

    @functools.cached_property
    def predictor(self) -> Predictor:
        return _Untraceable(**vars(super().predictor))

    @property
    def task_correlations(self) -> TaskMatrix:
        return self.sharing.task_correlations(self.averaged)  # type: ignore[attr-defined]


@predict_classes.register
def _predict(model: FirstModel, tasks: Tasks) -> list[Prediction]:
    fields, tasks = vars(model), locate(model, tasks)
    new = tasks.beyond(model.labeled.num_tasks)
    means = new and model.training.prepared.embed(new)
    kept = [candidate for candidate in fields["averaged"] if candidate.weight > 0]
    loadings = [fields["sharing"].loadings(candidate, means) for candidate in kept]
    given = model.labeled, fields["maps"], kept, loadings, fields["sharpness"], tasks
    return [Prediction(*logistic_average.predict(*given))]


@class_probabilities.register
def _probabilities(model: FirstModel, tasks: Tasks) -> list[np.ndarray]:
    return [prediction.probabilities for prediction in _predict(model, tasks)]


def build(
    labeled: Tasks,
    maps: FeatureMaps,
    sharing: Sharing,
    candidates: tuple[LogisticCandidate, ...],
    sharpness: float,
) -> AdaptiveModel:
    # Format 1 kept no record of equal rows, but its graph has one node for each distinct row.
    had_equal = sharing.means.counts.max() > len(maps.manifold.nodes)
    had_equal = bool(had_equal or (repeats(*value_keys(labeled)) > 1).any())
    kinds, num_rows = ColumnKinds(labeled.features.shape[1], {}), int(sharing.means.counts.sum())
    ledger = old_ledger(labeled, kinds.width, np.full(labeled.num_rows, NONE), num_rows, had_equal)
    prepared = old_prepared(kinds, as_features(maps, kinds), sharing.means, (), labeled, num_rows)
    training = TrainingSet(Recipe(), prepared, ledger)
    return (
        FirstModel(training, maps, sharing, candidates, sharpness)
        if candidates
        else AdaptiveModel(training)
    )


def _write(model: FirstModel) -> dict[str, Any]:
    fields = vars(model)
    names = "maps", "sharing", "sharpness"
    return {name: fields[name] for name in names} | {
        "labeled": model.labeled,
        "candidates": fields["averaged"],
    }


SCHEMAS = (
    Schema("first_model", FirstModel, _write, build),
    by_fields("first_candidate", LogisticCandidate),
    by_fields("first_sharing", Sharing),
    by_fields("first_row_relatedness", RowRelatedness),
)

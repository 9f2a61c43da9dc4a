"""The adaptive model of format 2, as today's."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import AdaptiveModel, additive
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.prior.outputs import Outputs
from ssmtl_jax.adaptive.additive.prior.terms import named_term
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.inputs.budgets import choose_solver
from ssmtl_jax.adaptive.inputs.likelihoods import Coding
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.targets import stacked_targets
from ssmtl_jax.adaptive.inputs.training import Recipe, TrainingSet
from ssmtl_jax.adaptive.members.base import Weighted
from ssmtl_jax.adaptive.members.calibration import Calibration
from ssmtl_jax.adaptive.members.process import GaussianProcess
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.groupings import TASK
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.rows import RowRelatedness, TaskMeans
from ssmtl_jax.storage.legacy import first_features, first_model
from ssmtl_jax.storage.legacy.logistic_average import LogisticCandidate, Sharing
from ssmtl_jax.storage.legacy.second_ledger import old_ledger
from ssmtl_jax.storage.legacy.second_preparation import OLD_KINDS, old_prepared, read_features
from ssmtl_jax.storage.legacy.third_model import ThirdModel


def read_model(
    stored: dict[str, Any], read: Callable[[Any], Any], kinds: ColumnKinds | None
) -> AdaptiveModel:
    fields = read(stored)
    labeled, means = fields["labeled"], TaskMeans(*fields["task_means"])
    maps = (
        first_features.read_maps(**fields["version1_features"])
        if "version1_features" in fields
        else None
    )
    if sharing := fields.get("version1_sharing"):
        sharing = Sharing(means, RowRelatedness(*sharing[0]), _like_labels(sharing[1]))
        candidates = tuple(
            LogisticCandidate(**read(record.fields)) for record in stored["candidates"]
        )
        assert maps is not None
        return first_model.build(labeled, maps, sharing, candidates, fields["sharpness"])

    (target, config, num_rows), groupings = fields["settings"], fields["groupings"]
    if kinds is None:
        groups = {
            column: OLD_KINDS["group"]
            for grouping in groupings
            for column in grouping
            if column != TASK
        }
        kinds = ColumnKinds(labeled.features.shape[1], dict(groups))
    features = (
        first_features.as_features(maps, kinds)
        if maps
        else read_features(kinds, **fields["features"])
    )
    places, had_equal_rows, *table_ids = fields["equal_rows"]
    table_rows = len(table_ids[0]) if table_ids else num_rows
    ledger = old_ledger(labeled, kinds.width, places, table_rows, had_equal_rows)
    prepared = old_prepared(kinds, features, means, groupings, labeled, num_rows)
    training = TrainingSet(_recipe(target, config, labeled), prepared, ledger)
    if not fields["members"]:
        return AdaptiveModel(training)
    if isinstance(target, additive.Family):  # It was not rescaled then.
        targets = stacked_targets([Coding(target)] * labeled.num_outputs, labeled)
    else:
        # Weights were counts then, and real targets normal.
        plain = "normal" if target == "real" else training.recipe.target
        recipe = dataclasses.replace(training.recipe, target=plain, weight_kind="counts")
        targets = dataclasses.replace(training, recipe=recipe).possible_targets()[0]
    training = dataclasses.replace(training, recipe=_keeping_counts(training))
    name, family = targets.name.replace("robust", "normal"), fields["members"][0]["family"]
    # Its solver was not stored, and was chosen without regard to large categories.
    rows = dataclasses.replace(training.rows, codes=training.rows.codes[:, :0])
    sizes = training.labeled, rows, training.prepared.num_rows
    solver = choose_solver(*sizes, family, training.config, training.times)
    problem = Problem(training, dataclasses.replace(targets, family=family, name=name), solver)
    members = tuple(_read_member(problem, config, **member) for member in fields["members"])
    return ThirdModel(training, members, fields["candidates"])


def _keeping_counts(training: TrainingSet) -> Recipe:
    """A model that was fitted with weights goes on reading them as it did."""
    has_weights = (training.labeled.weights_or_ones != 1).any()
    return dataclasses.replace(training.recipe, weight_kind="counts" if has_weights else "auto")


def _recipe(target: Any, config: additive.Config, labeled: Tasks) -> Recipe:
    # A fit added this term to its config. Now it comes and goes with the counts.
    terms = tuple(term for term in config.terms if term != ("minmax", config.minmax_scales))
    config = dataclasses.replace(config, terms=terms)
    if isinstance(target, additive.Family):
        return Recipe("real", family=target, config=config)
    if isinstance(target, str):
        return Recipe(target, config=config)
    return Recipe("classes", (target,) if labeled.outputs is None else target, config=config)


def _like_labels(fields: tuple | None) -> LabelRelatedness | None:
    return None if fields is None else LabelRelatedness(*fields[:2])


def _read_member(
    problem: Problem,
    config: additive.Config,
    family: additive.Family,
    weight: float,
    kernel: tuple[Array, Array, Array, Array, Array],
    emphasis: Array,
    sites: tuple,
    like_labels: tuple | None,
    view_relevance: Array | None,
    outputs: tuple | None,
) -> Weighted:
    """Format 2 had hyperparameters for the terms whose features were absent, too."""
    training = problem.training
    scales, relevance, term_relevance, sharpness, task_scales = kernel
    named = [named_term(name, typical, config) for name, typical in config.terms]
    kept = [n for n, term in enumerate(named) if term.block in (None, *training.blank_row.features)]
    terms = tuple(
        named[n].with_learnt({"kernel": dict.fromkeys(named[n].kernel.learnt(), sharpness[n])})
        for n in kept
    )
    covariance = Covariance(
        terms=terms,
        log_scales=scales[kept],
        log_relevance=relevance,
        log_term_relevance=term_relevance[kept],
        log_task_scales=task_scales,
        log_view_relevance=view_relevance,
        outputs=Outputs(*outputs) if outputs else None,
        sources=dataclasses.replace(training.sources, emphasis=emphasis[kept]),
        unit=family.unit,
        config=training.config,
    )
    process = GaussianProcess(problem, covariance, family, Sites(*sites), _like_labels(like_labels))
    return Weighted(process, weight, Calibration())

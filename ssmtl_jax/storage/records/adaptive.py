"""The records of the adaptive model."""

import dataclasses
from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import AdaptiveModel, Candidate, Prediction, additive
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.ensemble import Member
from ssmtl_jax.adaptive.inputs.preparation import Prepared
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.inputs.training import Recipe, TrainingSet
from ssmtl_jax.adaptive.shapes.member import ShapeMember
from ssmtl_jax.adaptive.shapes.posterior import ShapePosterior
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.ledger.seen import SeenRows
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.neighbour_graph import NeighbourGraph
from ssmtl_jax.features.table import View, assemble
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.rows import TaskMeans
from ssmtl_jax.storage.records import Schema, by_attributes, pick

_LEARNT = (
    "terms log_scales log_relevance log_term_relevance log_task_scales log_view_relevance outputs"
)


def _write_prepared(prepared: Prepared) -> dict[str, Any]:
    fields = pick(prepared, "kinds means groupings sample num_rows added_rows seed")
    return fields | pick(prepared.features, "views has_views")


def _read_prepared(
    kinds: ColumnKinds,
    views: tuple[View, ...],
    has_views: bool,
    means: TaskMeans,
    groupings: tuple,
    sample: Tasks,
    num_rows: int,
    added_rows: int,
    seed: Array,
) -> Prepared:
    features = assemble(views, kinds, has_views)
    return Prepared(kinds, features, means, groupings, sample, num_rows, added_rows, seed)


def _write_member(member: Member) -> dict[str, Any]:
    fields = pick(member, "family weight like_labels sharpness") | pick(
        member.sites, "precision pull"
    )
    return fields | pick(member.covariance, _LEARNT) | pick(member.covariance.sources, "emphasis")


def _read_member(
    training: TrainingSet,
    family: additive.Family,
    weight: float,
    like_labels: LabelRelatedness | None,
    precision: Array,
    pull: Array,
    emphasis: Array,
    sharpness: float,
    **learnt: Any,
) -> Member:
    sources = dataclasses.replace(training.sources, emphasis=emphasis)
    covariance = Covariance(**learnt, sources=sources, unit=family.unit, config=training.config)
    return Member(covariance, family, Sites(precision, pull), like_labels, weight, sharpness)


def _write_model(model: AdaptiveModel) -> dict[str, Any]:
    fields = pick(model.training, "recipe prepared ledger targets solver") | pick(
        model, "candidates is_addition shapes"
    )
    return fields | {"members": [_write_member(member) for member in model.members]}


def _read_model(
    recipe: Recipe,
    prepared: Prepared,
    ledger: Ledger,
    targets: Targets,
    solver: additive.Solver,
    members: list[dict[str, Any]],
    candidates: tuple[Candidate, ...],
    is_addition: Array | None,
    shapes: ShapeMember | None,
) -> AdaptiveModel:
    training = TrainingSet(recipe, prepared, ledger, targets, solver)
    return AdaptiveModel(
        training,
        tuple(_read_member(training, **fields) for fields in members),
        candidates,
        is_addition,
        shapes,
    )


SCHEMAS = (
    Schema("adaptive_model", AdaptiveModel, _write_model, _read_model, version=2),
    by_attributes(
        "recipe", Recipe, "target ranks family config terms has_default_terms solver weight_kind"
    ),
    Schema("prepared", Prepared, _write_prepared, _read_prepared),
    by_attributes("task_means", TaskMeans, "means counts scatter"),
    by_attributes("ledger", Ledger, "rows places seen"),
    by_attributes(
        "seen_rows",
        SeenRows,
        "width columns blank_columns centres spreads weights sums task ids table_rows coincidence",
    ),
    by_attributes(
        "targets",
        Targets,
        "family base centres scales ranks class_counts events is_standardized bounds name",
    ),
    by_attributes("shape_member", ShapeMember, "posterior strengths weight"),
    by_attributes("shape_posterior", ShapePosterior, "graph at_nodes slopes"),
    by_attributes("neighbour_graph", NeighbourGraph, "nodes metrics is_directional"),
    by_attributes("label_relatedness", LabelRelatedness, "loadings typical log_cost"),
    by_attributes("prediction", Prediction, "probabilities logit_mean logit_deviation"),
    by_attributes(
        "candidate",
        Candidate,
        "features sharing strength scale in_label_space log_evidence loo_log_likelihood weight "
        "converged",
        version=2,
    ),
)

"""The records of the adaptive model."""

import dataclasses
from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import AdaptiveModel, Candidate, Prediction, additive
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.inputs.preparation import Prepared
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.inputs.training import Recipe, TrainingSet
from ssmtl_jax.adaptive.members.base import Weighted
from ssmtl_jax.adaptive.members.calibration import Calibration
from ssmtl_jax.adaptive.members.process import GaussianProcess
from ssmtl_jax.adaptive.members.shapes.member import ShapeMember
from ssmtl_jax.adaptive.members.shapes.posterior import ShapePosterior
from ssmtl_jax.adaptive.members.trees.forest import Forest
from ssmtl_jax.adaptive.members.trees.growers import Boosting, ExtraTrees
from ssmtl_jax.adaptive.members.trees.levels import LevelMeans
from ssmtl_jax.adaptive.members.trees.member import Trees
from ssmtl_jax.adaptive.members.trees.posterior import Doubt, Link, TreePosterior
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.ledger.seen import SeenRows
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.neighbour_graph import NeighbourGraph
from ssmtl_jax.features.table import View, assemble
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.rows import TaskMeans
from ssmtl_jax.storage.plain import LaterRecordError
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


def _write_process(process: GaussianProcess) -> dict[str, Any]:
    fields = pick(process, "family like_labels") | pick(process.sites, "precision pull")
    return fields | pick(process.covariance, _LEARNT) | pick(process.covariance.sources, "emphasis")


def read_process(
    problem: Problem,
    family: additive.Family,
    like_labels: LabelRelatedness | None,
    precision: Array,
    pull: Array,
    emphasis: Array,
    **learnt: Any,
) -> GaussianProcess:
    sources = dataclasses.replace(problem.training.sources, emphasis=emphasis)
    config = problem.training.config
    covariance = Covariance(**learnt, sources=sources, unit=family.unit, config=config)
    return GaussianProcess(problem, covariance, family, Sites(precision, pull), like_labels)


# Members share their model's training set, so they are stored within its record, and read with it.
_MEMBERS = (
    Schema("gaussian_process", GaussianProcess, _write_process, read_process),
    by_attributes("shapes", ShapeMember, "strengths rule"),
    by_attributes("trees", Trees, "family grower is_pooled error rule"),
)


def _write_member(weighted: Weighted) -> dict[str, Any]:
    member, weight, calibration = weighted
    schema = next(schema for schema in _MEMBERS if type(member) is schema.cls)
    verdict = {"weight": weight, "calibration": calibration._asdict()}
    own = {"kind": schema.kind, "fields": schema.write(member)}
    return own | verdict | pick(member.problem, "targets solver")


def _read_member(
    training: TrainingSet,
    kind: str,
    fields: dict[str, Any],
    weight: float,
    calibration: dict[str, float],
    targets: Targets,
    solver: additive.Solver,
) -> Weighted:
    schema = next((schema for schema in _MEMBERS if schema.kind == kind), None)
    if schema is None:
        raise LaterRecordError(f"a member of the kind {kind!r}")
    member = schema.read(Problem(training, targets, solver), **fields)
    return Weighted(member, weight, Calibration(**calibration))


def write_model(model: AdaptiveModel) -> dict[str, Any]:
    fields = pick(model.training, "recipe prepared ledger") | pick(model, "candidates is_addition")
    return fields | {"members": [*map(_write_member, model.members)]}


def read_model(
    recipe: Recipe,
    prepared: Prepared,
    ledger: Ledger,
    members: list[dict[str, Any]],
    candidates: tuple[Candidate, ...],
    is_addition: Array | None,
) -> AdaptiveModel:
    training = TrainingSet(recipe, prepared, ledger)
    weighted = tuple(_read_member(training, **fields) for fields in members)
    return AdaptiveModel(training, weighted, candidates, is_addition)


SCHEMAS = (
    Schema("adaptive_model", AdaptiveModel, write_model, read_model, version=3),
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
        "family base centres scales ranks class_counts is_standardized bounds name is_whole",
        version=2,
    ),
    by_attributes("shape_posterior", ShapePosterior, "graph at_nodes slopes deviation", version=2),
    by_attributes("boosting", Boosting, "rounds"),
    by_attributes("extra_trees", ExtraTrees, "count"),
    by_attributes("tree_posterior", TreePosterior, "forest link doubt sharpness"),
    by_attributes("forest", Forest, "roots inputs thresholds children values base depth"),
    by_attributes("tree_link", Link, "latents outputs"),
    by_attributes("tree_doubt", Doubt, "levels root scale"),
    by_attributes("level_means", LevelMeans, "levels means variances"),
    by_attributes("neighbour_graph", NeighbourGraph, "nodes metrics is_directional"),
    by_attributes("label_relatedness", LabelRelatedness, "loadings typical", version=2),
    by_attributes("prediction", Prediction, "probabilities logit_mean logit_deviation"),
    by_attributes(
        "candidate",
        Candidate,
        "features sharing strength scale in_label_space log_evidence loo_log_likelihood weight "
        "converged likelihood",
        version=3,
    ),
)

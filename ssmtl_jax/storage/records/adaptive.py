"""The records of the adaptive model."""

import dataclasses
from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import AdaptiveModel, Candidate, Prediction, additive
from ssmtl_jax.adaptive.additive.families import EachOutput
from ssmtl_jax.adaptive.additive.kernels import Covariance
from ssmtl_jax.adaptive.additive.outputs import Outputs
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.members import Member
from ssmtl_jax.adaptive.model import from_version1
from ssmtl_jax.adaptive.prepare import Prepared
from ssmtl_jax.adaptive.problem import Problem
from ssmtl_jax.adaptive.version1.average import Sharing
from ssmtl_jax.adaptive.version1.features import FeatureMaps
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.matrix_ledger import MatrixLedger
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.rows import RowRelatedness, TaskMeans
from ssmtl_jax.storage.records import Schema, by_attributes, parts, pick
from ssmtl_jax.storage.records import features as stored


def _write_labels(like_labels: LabelRelatedness | None) -> tuple | None:
    return None if like_labels is None else parts(like_labels, "loadings typical log_cost")


def _read_labels(fields: tuple | None) -> LabelRelatedness | None:
    return None if fields is None else LabelRelatedness(*fields)


def _write_member(member: Member) -> dict[str, Any]:
    outputs = member.covariance.outputs
    return pick(member, "family weight") | {
        "view_relevance": member.covariance.view_relevance,
        "outputs": outputs and parts(outputs, "common own_loadings row_loadings scales row_scale"),
        "kernel": parts(member.covariance, "scales relevance own_relevance sharpness task_scales"),
        "emphasis": member.covariance.sources.emphasis,
        "sites": parts(member.sites, "precision pull"),
        "like_labels": _write_labels(member.like_labels),
    }


def _read_member(
    problem: Problem,
    family: additive.Family,
    weight: float,
    kernel: tuple[Array, Array, Array, Array, Array],
    emphasis: Array,
    sites: tuple,
    like_labels: tuple | None,
    view_relevance: Array | None,
    outputs: tuple | None,
) -> Member:
    sources = dataclasses.replace(problem.prepared.sources, emphasis=emphasis)
    related = Outputs(*outputs) if outputs else None
    covariance = Covariance(*kernel, sources, family.unit, problem.config, view_relevance, related)
    return Member(covariance, family, Sites(*sites), _read_labels(like_labels), weight)


def _write_model(model: AdaptiveModel) -> dict[str, Any]:
    problem, maps = model.problem, model.problem.prepared.maps
    fields = pick(model, "labeled candidates sharpness")
    fields["task_means"] = parts(problem.prepared.means, "means counts scatter")
    if isinstance(maps, FeatureMaps):
        fields["version1_features"] = stored.write_version1_maps(maps)
    else:
        fields["features"] = stored.write_maps(maps)
    if model.version1 is not None:
        rows = parts(
            model.version1.rows, "centre directions noise_ratio width landmarks projection"
        )
        return fields | {"version1_sharing": (rows, _write_labels(model.version1.labels))}
    held = "places saw_equal_rows table_ids" if problem.is_matrix else "occurrences saw_equal_rows"
    return fields | {
        "settings": (problem.target, problem.config, problem.prepared.num_rows),
        "groupings": problem.prepared.groupings,
        "equal_rows": parts(problem.held, held),
        "members": [_write_member(member) for member in model.members],
    }


def _read_model(
    labeled: Tasks,
    candidates: tuple[Candidate, ...],
    sharpness: float,
    task_means: tuple,
    features: dict[str, Any] | None = None,
    settings: tuple = (),
    groupings: tuple = (),
    equal_rows: tuple = (),
    members: list[dict[str, Any]] | None = None,
    version1_features: Any = None,
    version1_sharing: tuple = (),
) -> AdaptiveModel:
    maps: Any = (
        stored.read_maps(**features) if features else stored.read_version1_maps(**version1_features)
    )
    means = TaskMeans(*task_means)
    if version1_sharing:
        sharing = Sharing(
            means, RowRelatedness(*version1_sharing[0]), _read_labels(version1_sharing[1])
        )
        return from_version1(labeled, maps, sharing, candidates, sharpness)
    target, config, num_rows = settings
    held = (Ledger if labeled.outputs is None else MatrixLedger)(labeled, *equal_rows)
    problem = Problem(target, config, Prepared(maps, means, num_rows, groupings), held)
    fitted = tuple(_read_member(problem, **member) for member in members or ())
    return AdaptiveModel(problem, fitted, candidates, sharpness)


SCHEMAS = (
    Schema("adaptive_model", AdaptiveModel, _write_model, _read_model),
    by_attributes("prediction", Prediction, "probabilities logit_mean logit_deviation"),
    by_attributes(
        "candidate",
        Candidate,
        "features sharing strength scale in_label_space log_evidence loo_log_likelihood weight "
        "converged logits loo_log_odds",
    ),
    by_attributes("column_kinds", ColumnKinds, "width special apart"),
    Schema("config", additive.Config, dataclasses.asdict, additive.Config),
    by_attributes("real", additive.Real, "task_noise log_noise skew"),
    by_attributes("count", additive.Count, "log_shape"),
    by_attributes("gaussian", additive.Gaussian, "log_noise"),
    by_attributes("bernoulli", additive.Bernoulli, ""),
    by_attributes("softmax", additive.Softmax, "num_latents"),
    by_attributes("ordinal", additive.Ordinal, "log_gaps"),
    by_attributes("each_output", EachOutput, "stacked"),
)

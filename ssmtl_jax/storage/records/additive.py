"""The records of the additive model, and of how it reads a table."""

import dataclasses
from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.kernels import Covariance
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.prepare import Prepared
from ssmtl_jax.adaptive.regression import Problem, RegressionModel
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.features.encoding import LevelEncoder, NumberEncoder, TableEncoder, WordEncoder
from ssmtl_jax.relations.rows import TaskMeans
from ssmtl_jax.storage.records import Schema, by_attributes, pick


def _write_model(model: RegressionModel) -> dict[str, Any]:
    problem, kernel = model.problem, model.covariance
    encoder, means = problem.prepared.encoder, problem.prepared.means
    return pick(problem, "target config units base") | {
        "family": model.family,
        "failed": model.failed,
        "labels": (problem.held.rows, problem.held.occurrences, problem.held.saw_equal_rows),
        "numbers": [
            (e.column, e.knots, e.scores, e.thresholds, e.step_means, e.step_scale, e.blank_share)
            for e in encoder.numbers
        ],
        "levels": [(e.column, e.levels, e.shares) for e in encoder.levels],
        "words": [(e.columns, e.rarity, e.axes, e.centre) for e in encoder.words],
        "coded": encoder.coded,
        "task_axes": problem.prepared.axes,
        "task_means": (means.means, means.counts, means.scatter),
        "kernel": (
            kernel.scales,
            kernel.relevance,
            kernel.own_relevance,
            kernel.sharpness,
            kernel.task_scales,
        ),
        "sites": (model.sites.precision, model.sites.pull),
    }


def _read_model(
    target: Any,
    config: additive.Config,
    units: Array | None,
    base: float,
    family: additive.Family,
    failed: bool,
    labels: tuple,
    numbers: list[tuple],
    levels: list[tuple],
    words: list[tuple],
    coded: Array,
    task_axes: Array,
    task_means: tuple,
    kernel: tuple[Array, Array, Array, Array, Array],
    sites: tuple,
) -> RegressionModel:
    encoder = TableEncoder(
        tuple(NumberEncoder(*parts) for parts in numbers),
        tuple(LevelEncoder(*parts) for parts in levels),
        tuple(WordEncoder(*parts) for parts in words),
        coded,
    )
    prepared = Prepared(encoder, task_axes, TaskMeans(*task_means))
    covariance = Covariance(*kernel, prepared.sources, family.unit, config)
    problem = Problem(target, config, prepared, Ledger(*labels), units, base)
    return RegressionModel(problem, covariance, family, Sites(*sites), failed)


SCHEMAS = (
    Schema("regression_model", RegressionModel, _write_model, _read_model),
    by_attributes("column_kinds", ColumnKinds, "width special apart"),
    Schema("config", additive.Config, dataclasses.asdict, additive.Config),
    by_attributes("real", additive.Real, "task_noise log_noise skew"),
    by_attributes("count", additive.Count, "log_shape"),
    by_attributes("gaussian", additive.Gaussian, "log_noise"),
)

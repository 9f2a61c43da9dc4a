"""Fits the additive model to tables with a number or a count as their target. All on the host."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from tqdm.auto import trange

from ssmtl_jax._core.arrays import float_dtype
from ssmtl_jax._core.shapes import Array, Column, Key, TaskMatrix
from ssmtl_jax.adaptive import additive, prepare
from ssmtl_jax.adaptive.additive import exact, inducing
from ssmtl_jax.adaptive.additive.kernels import Covariance
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.units import standardize, target_units
from ssmtl_jax.data import ledger
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.kinds import ColumnKinds
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.rows import TaskMeans


@dataclasses.dataclass(frozen=True)
class Problem:
    """The labels, and how they become the additive model's inputs.

    Attributes:
        target: "real", "count", or the `Family` to start from.
        units: For real targets, each task's centre and scale, and last those of a new task.
        base: What is added to every latent value: for counts, the log of the mean rate.
    """

    target: Any
    config: additive.Config
    prepared: prepare.Prepared
    held: ledger.Ledger
    units: Float[Array, "2 _"] | None
    base: float

    @property
    def dtype(self) -> Any:
        return float_dtype(self.held.rows.features)

    def offsets(self, tasks: Tasks) -> Column:
        return self.base + np.log(_or_ones(tasks.exposure, tasks))

    def labels(self, rows: np.ndarray) -> additive.Labels:
        """The labels `rows`. One numbered -1 repeats the last, with no weight."""
        tasks, loadings = self.held.rows.subset(rows), self.prepared.loadings()
        y, trust = (tasks.labels, 1) if self.units is None else standardize(tasks, self.units)
        columns = y, trust * _or_ones(tasks.weights, tasks) * (rows >= 0), self.offsets(tasks)
        features = self.prepared.rows(tasks.features, tasks.index, loadings, self.dtype)
        return additive.Labels(features, *(column.astype(self.dtype) for column in columns))

    def layout(self) -> tuple[np.ndarray, inducing.Layout | None]:
        """All labels' numbers, padded, and the inducing rows if the labels are many."""
        if self.held.rows.num_rows > self.config.max_exact_labels:
            return prepare.inducing_layout(self.held.rows, self.config)
        return prepare.padded(np.arange(self.held.rows.num_rows)), None


@dataclasses.dataclass(frozen=True)
class RegressionModel:
    """What `AdaptiveMTLRegressor` has fitted. Only `labeled` is public."""

    problem: Problem
    covariance: Covariance
    family: Any
    sites: Sites  # in the order of `labeled`
    failed: bool

    @property
    def labeled(self) -> Tasks:
        """The rows whose labels the model holds."""
        return self.problem.held.rows

    @functools.cached_property
    def posterior(self) -> exact.ExactPosterior | inducing.InducingPosterior:
        rows, layout = self.problem.layout()
        labels, sites = self.problem.labels(rows), self.sites.take(rows)
        if layout is None:
            return exact.condition(self.covariance, labels.rows, sites)
        return inducing.condition(self.covariance, labels, layout, sites)

    @property
    def task_correlations(self) -> TaskMatrix:
        """The prior correlations of the tasks' rules, whatever their levels."""
        is_rule = np.array([name != "constant" for name, _ in self.problem.config.terms])
        common, own, alike = np.asarray(self.covariance.variances)[is_rule].sum(axis=0)
        loadings = self.problem.prepared.loadings()
        own *= np.exp(2 * self.covariance.task_scales[: len(loadings)])
        covariance = common + alike * loadings @ loadings.T + np.diag(own)
        deviations = np.sqrt(covariance.diagonal())
        return covariance / deviations / deviations[:, None]


def fit(
    key: Key, tasks: Tasks, kinds: ColumnKinds, target: Any, config: additive.Config, progress: bool
) -> RegressionModel:
    held, _ = ledger.apply(ledger.open_ledger(tasks), tasks, "add")
    return _learn(target, config, prepare.prepare(key, tasks, kinds), held, progress)


def update(
    model: RegressionModel, tasks: Tasks, mode: ledger.Mode, progress: bool
) -> RegressionModel:
    """Learn again with these labels and tasks too. The columns keep their encoding."""
    old, (given, new) = model.problem, locate(model, tasks)
    held = ledger.with_tasks(ledger.apply(old.held, given, mode)[0], given.ids)
    prepared = dataclasses.replace(old.prepared, means=old.prepared.means.joined(new, given.ids))
    return _learn(old.target, old.config, prepared, held, progress)


def _learn(
    target: Any,
    config: additive.Config,
    prepared: prepare.Prepared,
    held: ledger.Ledger,
    progress: bool,
) -> RegressionModel:
    counted = held.rows.subset(_or_ones(held.rows.weights, held.rows) > 0)
    if not counted.num_rows:
        raise ValueError("No label has a sample_weight above zero.")
    family, base, units = target, 0.0, None
    if target == "real":
        family, units = additive.Real(np.zeros(prepared.sources.num_tasks)), target_units(counted)
    elif target == "count":
        exposure = _or_ones(counted.exposure, counted).sum()
        family, base = additive.Count(), float(np.log((counted.labels.sum() + 0.5) / exposure))
    problem = Problem(target, config, prepared, held, units, base)

    labels = problem.labels(prepare.padded(prepare.learning_rows(held.rows, config)))
    if progress:
        state = additive.init(labels, prepared.sources, family, config)
        for _ in trange(config.num_steps, desc="learning"):
            state = jax.block_until_ready(additive.step(labels, state))
    else:
        state = additive.fit(labels, prepared.sources, family, config)
    family, sites, (rows, layout) = state.family, state.sites, problem.layout()
    if layout is not None:
        family, sites = inducing.settle(state.covariance, family, problem.labels(rows), layout)
    covariance, family, sites = jax.device_get((state.covariance, family, sites))
    if not np.isfinite(sites.pull).all():
        raise np.linalg.LinAlgError("The fit is not finite. Look for extreme targets or weights.")
    in_order = np.argsort(rows)[-held.rows.num_rows :]
    return RegressionModel(problem, covariance, family, sites.take(in_order), bool(state.failed))


def _or_ones(values: Column | None, tasks: Tasks) -> Column:
    return np.ones(tasks.num_rows) if values is None else values


def locate(model: RegressionModel, tasks: Tasks) -> tuple[Tasks, TaskMeans | None]:
    """`tasks` numbered after the model's, and where any new ones lie."""
    ids, index = locate_ids(model.labeled.ids, tasks.ids)
    given = dataclasses.replace(tasks, ids=ids, index=index[tasks.index])
    new = given.beyond(model.labeled.num_tasks)
    return given, None if new is None else model.problem.prepared.embed(new)

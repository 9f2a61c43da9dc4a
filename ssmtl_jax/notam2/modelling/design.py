"""The model's data: the labeled rows and the task graph, as arrays of fixed shapes.

The likelihood has a row form and a coefficient form, which `marginal` describes. A design holds the
Gram matrices of whichever is cheaper.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import bucket, float_dtype, group_rows, pad_to, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, TaskMatrix
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.notam2.inputs.factored import Factored, view_products
from ssmtl_jax.notam2.inputs.views import ViewScaler
from ssmtl_jax.notam2.modelling.parameters import Parameters, Settings, TaskGraph, assemble
from ssmtl_jax.notam2.modelling.rows import DenseRows, SparseRows, padded_rows
from ssmtl_jax.relations.graph import task_graph

MAX_EXACT_GRAPH_TASKS = 16
"""With more tasks, all but the graph's four smoothest modes share one eigenvalue."""

_SMOOTH_MODES = 4
_MAX_LEVEL_RATIO = 30
_MIN_LABEL_SPACE_WIDTH = 32


@pytree
class Design:
    """Everything that the model is given. Build one with `prepare`; its fields are not public."""

    rows: DenseRows | SparseRows
    labels: Float[Array, " labels"]  # standardized targets or ±1; zero for padding
    label_mean: Array  # the targets' mean, or the probit's offset u₀
    label_scale: Array
    graph: TaskGraph
    task_grams: Float[Array, "groups weights weights"] | None  # in the coefficient form
    view_grams: Float[Array, "pairs labels labels"] | None  # in the isotropic row form
    widths: tuple[int, ...] = static()
    is_binary: bool = static()
    settings: Settings = static()
    unknown: Float[Array, "labels views"] | None = None  # `ScaledViews.unknown`, if rows have gaps
    # Gaps add to a row's noise. With gaps, `task_grams` has a matrix for each group of rows with
    # the same task and the same `unknown`, and this holds one row's position for each group.
    gram_rows: Int[Array, " groups"] | None = None

    @property
    def num_tasks(self) -> int:
        return len(self.graph.modes)

    @property
    def is_real(self) -> Column:
        """One for each labeled row, and zero for each row of padding."""
        return self.rows.values[:, 0]

    @property
    def counts(self) -> Float[Array, " tasks"]:
        """Each task's number of labels."""
        return jax.ops.segment_sum(self.is_real, self.rows.task, self.num_tasks)

    @property
    def is_wide(self) -> bool:
        """Whether to store a draw as a value for each label, since its weights are far more."""
        width = sum(self.widths)
        is_smaller = self.num_tasks * width > 2 * len(self.labels)
        return self.view_grams is not None and width > _MIN_LABEL_SPACE_WIDTH and is_smaller

    def parameters(self, sites: Mapping[str, Array]) -> Parameters:
        """The parameters that these values of the sample sites give. Traceable."""
        return assemble(sites, self.graph, self.counts, self.settings)

    @property
    def form(self) -> str:
        return "row" if self.task_grams is None else "coefficient"

    @property
    def operations(self) -> float:
        """Roughly how many floating-point operations one gradient of the likelihood takes."""
        costs = _costs(len(self.labels), self.num_tasks, self.widths, self.settings)
        return costs[self.form]


def prepare(
    key: Key,
    tasks: Tasks,
    scaler: ViewScaler,
    settings: Settings | None = None,
    *,
    labels: Column | None = None,
    form: Literal["auto", "row", "coefficient"] = "auto",
) -> Design:
    """Build the model's argument. Unlabeled rows enter the task graph. On the host.

    Args:
        key: Seeds the rows from which the task graph is found.
        tasks: With real-valued targets, or with classes.
        scaler: From `fit_view_scaler`.
        settings: The model's mode, atoms and truncation.
        labels: True for the positive class. Default: the labels in `tasks`.
        form: Factor a matrix over the labeled rows, or one over the coefficients. Both give
            the same likelihood, and "auto" takes the cheaper.

    Example:
        >>> import jax, numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> scaler = sj.notam2.fit_view_scaler(tasks)
        >>> prepare(jax.random.key(0), tasks, scaler).num_tasks
        2
    """
    settings = (settings or Settings()).resolve(scaler.widths)
    used = _labeled_rows(tasks)
    form = choose_form(form, len(used), tasks.num_tasks, scaler.widths, settings)
    scaled = scaler(tasks)
    x = scaled[used].inferred(settings.mode != "literal")
    values, mean, scale = _scale_labels(tasks, labels, used, settings)
    graph = _laplacian_modes(task_graph(key, tasks, scaled.values))
    blank = without_rows((mean, scale), graph, scaler.widths, tasks.classes is not None, settings)
    rows = x.completed, x.unknown, tasks.index[used], values
    return with_rows(blank, *rows, form, float_dtype(tasks.features))


def with_labels(design: Design, tasks: Tasks, labels: Column | None) -> Design:
    """What `prepare` would give for other `labels` of the same `tasks`. On the host.

    The task graph, the rows and their Gram matrices do not depend on labels, so they are shared.
    """
    values, mean, scale = _scale_labels(tasks, labels, _labeled_rows(tasks), design.settings)
    new = {"labels": pad_to(values, len(design.labels)), "label_mean": mean, "label_scale": scale}
    arrays: dict[str, Any] = {name: jnp.asarray(a, design.labels.dtype) for name, a in new.items()}
    return dataclasses.replace(design, **arrays)


def _labeled_rows(tasks: Tasks) -> Positions:
    """The labeled rows, sorted by task."""
    return tasks.order[tasks.labeled[tasks.order]]


def without_rows(
    label_units: tuple[float, float],
    graph: TaskGraph,
    widths: tuple[int, ...],
    is_binary: bool,
    settings: Settings,
) -> Design:
    """A design for `with_rows` to fill."""
    unset: Any = None
    mean, scale = np.array(label_units, float)
    return Design(unset, unset, mean, scale, graph, None, None, widths, is_binary, settings)


def with_rows(
    design: Design,
    x: Factored,
    unknown: Float[Array, "rows views"],
    task: Positions,
    labels: Column,
    form: str,
    dtype: Any,
) -> Design:
    """A copy of `design` that holds these labeled rows, as JAX arrays. On the host."""
    size, has_gaps = _padded_size(len(task)), unknown.any()
    use_view_grams = form == "row" and design.settings.atoms == "isotropic"
    rows = padded_rows(x, task, size, keep_sparse=use_view_grams)
    task_grams = view_grams = gram_rows = None
    if use_view_grams:
        pairs = math.comb(len(design.widths) + 1, 2)
        limits.check_memory(12.0 * pairs * size**2, "The views' Gram matrices", "Merge views.")
        view_grams = pad_to(view_products(x, x, design.widths), pairs, size, size)
    elif form == "coefficient":
        group, count = task, design.num_tasks
        if has_gaps:
            _, first, group = np.unique(np.c_[task, unknown], True, True, axis=0)
            gram_rows = pad_to(first, count := bucket(len(first)))
        width = rows.values.shape[1]
        limits.check_memory(24.0 * count * width**2, "The Gram matrices", "Fill in blank cells.")
        task_grams = np.zeros((count, width, width))
        for number, members in group_rows(group):
            task_grams[number] = rows.values[members].T @ rows.values[members]
    design = dataclasses.replace(
        design,
        rows=rows,
        labels=pad_to(labels, size),
        task_grams=task_grams,
        view_grams=view_grams,
        unknown=pad_to(unknown, size) if has_gaps else None,
        gram_rows=gram_rows,
    )
    return jax.tree.map(lambda a: jnp.asarray(a, dtype if a.dtype.kind == "f" else None), design)


def _padded_size(labels: int) -> int:
    # Finer than `bucket`, since the row form's cost is cubic in the padding.
    grain = max(16, bucket(labels) // 12)
    return math.ceil(max(labels, 1) / grain) * grain


def _costs(labels: int, tasks: int, widths: tuple[int, ...], settings: Settings) -> dict[str, Any]:
    """Rough counts of the operations in one gradient, for each form of the likelihood."""
    width, pairs = 1 + sum(widths), len(widths) * (len(widths) + 1) // 2
    modes = tasks - 1 if tasks <= MAX_EXACT_GRAPH_TASKS else _SMOOTH_MODES
    factors = modes + (settings.rank if settings.mode == "learned" else 0)
    is_full = settings.atoms == "full"
    atoms = 8.0 * (len(widths) * max(widths)) ** 3 if is_full else 0
    costs = {
        "row": atoms + 3.3 * labels**3 + labels**2 * (6 * width if is_full else 20 * pairs),
        "coefficient": atoms
        + 3.3 * (factors * width) ** 3
        + width * (30 * tasks * width**2 + 40 * labels),
    }
    # A sweep takes about 40 gradients, and a likelihood for each pair of views whose atom it tries
    # to change. With many views, the second cost is the larger.
    return {form: cost * max(1, pairs / 40) for form, cost in costs.items()}


def choose_form(
    form: str, labels: int, tasks: int, widths: tuple[int, ...], settings: Settings
) -> Any:
    """`form`, or for "auto" the cheaper one. A problem that would take hours is refused."""
    costs = _costs(labels := _padded_size(labels), tasks, widths, settings)
    check_choice("form", form, ("auto", *costs))
    form = min(costs, key=costs.__getitem__) if form == "auto" else form
    if costs[form] > limits.MAX_GRADIENT_OPERATIONS:
        # A sweep takes about 40 gradients, and two cores do about 5e10 operations a second.
        hours = costs[form] * 40 * 6000 / 5e10 / 3600
        raise limits.ProblemTooLargeError(
            f"NOTAM² on {tasks:,} tasks, {sum(widths):,} features and about {labels:,} labels "
            f"needs {costs[form]:.1g} operations a gradient, or roughly {hours:,.0f} hours on two "
            "cores (the limit is ssmtl_jax.limits.MAX_GRADIENT_OPERATIONS). Use fewer labels, "
            "narrower views (PCA), atoms='isotropic', or AdaptiveMTLClassifier."
        )
    return form


def _scale_labels(
    tasks: Tasks, labels: Array, used: np.ndarray, settings: Settings
) -> tuple[np.ndarray, Any, Any]:
    """The labels as the model sees them, and `Design`'s `label_mean` and `label_scale`."""
    if tasks.classes is not None:
        positive = np.asarray(tasks.binary_labels() if labels is None else labels)[used] > 0
        return 2.0 * positive - 1, ndtri((positive.sum() + 0.5) / (len(used) + 1)), 1
    if labels is not None:
        raise ValueError("labels picks a class, but these tasks have real-valued targets.")
    targets = tasks.labels[used]
    if len(np.unique(targets)) < 2:
        raise ValueError(
            f"The {len(used)} sample(s) with a label hold one value, so they set no scale. "
            "Label more rows."
        )
    scale = (
        targets.std()
        if settings.mode == "literal"
        else _deviation_within_tasks(targets, tasks.index[used])
    )
    return (targets - targets.mean()) / scale, targets.mean(), scale


def _deviation_within_tasks(targets: Column, task: Positions) -> float:
    """The targets' pooled standard deviation about their tasks' means.

    As the unit of the targets, it keeps large differences between the tasks' levels from changing
    what the priors of the coefficients and the noise mean.
    """
    deviations = [targets[rows] - targets[rows].mean() for _, rows in group_rows(task)]
    degrees_of_freedom = len(targets) - len(deviations)
    if degrees_of_freedom < 3:
        return targets.std()
    # Levels much further apart than this would be lost to rounding in float32.
    least = targets.std() / _MAX_LEVEL_RATIO
    return max(np.sqrt(np.sum(np.concatenate(deviations) ** 2) / degrees_of_freedom), least)


def _laplacian_modes(weights: TaskMatrix) -> TaskGraph:
    # Less one everywhere, so that the constant mode is the first even if the graph falls apart.
    eigenvalues, vectors = np.linalg.eigh(np.diag(weights.sum(axis=1)) - weights - 1)
    eigenvalues = np.r_[0, eigenvalues[1:].clip(0)]
    kept = len(weights) - 1 if len(weights) <= MAX_EXACT_GRAPH_TASKS else _SMOOTH_MODES
    return TaskGraph(vectors[:, :kept], eigenvalues[:kept], eigenvalues[kept:].mean())

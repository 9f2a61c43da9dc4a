"""The labeled rows and the task graph, laid out for the cheaper form of the likelihood."""

import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from ssmtl_jax._core import limits
from ssmtl_jax._core.arrays import (
    bucket,
    float_dtype,
    is_sparse,
    matmul,
    pad_to,
    pytree,
    static,
    to_dense,
)
from ssmtl_jax._core.distances import inner_products
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Key,
    TaskMatrix,
    Weights,
)
from ssmtl_jax.data.settings import check_choice
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.notam2.parameters import Settings, TaskGraph
from ssmtl_jax.notam2.views import ScaledViews, ViewScaler
from ssmtl_jax.relations.graph import task_graph

MAX_EXACT_GRAPH_TASKS = 16
"""With more tasks, all but the graph's four smoothest modes share one eigenvalue."""

_SMOOTH_MODES = 4


@pytree
class DenseRows:
    task: Int[Array, " labels"]
    values: Float[Array, "labels weights"]  # column 0 is one, or zero for padding

    def times(self, weights: Weights) -> Column:
        """Each row times its own task's `weights`."""
        return jnp.sum(self.values * weights[self.task], axis=1)

    def gather(self, duals: Column, num_tasks: int) -> Weights:
        """The transpose of `times`."""
        return jax.ops.segment_sum(self.values * duals[:, None], self.task, num_tasks)


@pytree
class SparseRows:
    """As `DenseRows`, for the table values - present @ offsets."""

    task: Int[Array, " labels"]
    values: Float[Array, "labels entries"]  # entry 0 is the constant
    columns: Int[Array, "labels entries"]
    present: Float[Array, "labels views"]
    offsets: Float[Array, "views weights"]

    def times(self, weights: Weights) -> Column:
        stored = jnp.sum(self.values * weights[self.task[:, None], self.columns], axis=1)
        return stored - jnp.sum(self.present * matmul(weights, self.offsets.T)[self.task], axis=1)

    def gather(self, duals: Column, num_tasks: int) -> Weights:
        by_view = jax.ops.segment_sum(self.present * duals[:, None], self.task, num_tasks)
        centring = -matmul(by_view, self.offsets)
        return centring.at[self.task[:, None], self.columns].add(self.values * duals[:, None])


@pytree
class Design:
    """Everything that the model is given. Build one with `prepare`; its fields are not public."""

    rows: DenseRows | SparseRows
    labels: Float[Array, " labels"]  # standardized targets or ±1; zero for padding
    label_mean: Array  # what was taken from the targets, or the probit's offset u₀
    label_scale: Array
    graph: TaskGraph
    task_grams: Float[Array, "tasks weights weights"] | None  # in the coefficient form
    view_grams: Float[Array, "pairs labels labels"] | None  # in the isotropic row form
    widths: tuple[int, ...] = static()
    is_binary: bool = static()
    settings: Settings = static()

    @property
    def num_tasks(self) -> int:
        return len(self.graph.modes)

    @property
    def is_real(self) -> Column:
        """One, or zero for padding."""
        return self.rows.values[:, 0]

    @property
    def form(self) -> str:
        return "row" if self.task_grams is None else "coefficient"

    @property
    def operations(self) -> float:
        """Roughly the arithmetic in one gradient."""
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
    """Build the model's argument. Unlabeled rows enter the task graph only. On the host.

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
    widths = tuple(map(len, scaler.columns))
    settings = (settings or Settings()).resolve(widths)
    used = tasks.order[tasks.labeled[tasks.order]]
    # Finer than `bucket`, since the row form's cost is cubic in the padding.
    grain = max(16, bucket(len(used)) // 12)
    size = math.ceil(max(len(used), 1) / grain) * grain
    form = _choose_form(form, size, tasks.num_tasks, widths, settings)

    scaled = scaler(tasks)
    x, task = scaled[used], tasks.index[used]
    use_view_grams = form == "row" and settings.atoms == "isotropic"
    rows = _rows(x, task, size, keep_sparse=use_view_grams)
    task_grams = None
    if form == "coefficient":
        parts = np.split(rows.values[: len(used)], np.searchsorted(task, range(1, tasks.num_tasks)))
        task_grams = np.stack([part.T @ part for part in parts])
    values, mean, scale = _scale_labels(tasks, labels, used)
    design = Design(
        rows,
        pad_to(values, size),
        np.float64(mean),
        np.float64(scale),
        _laplacian_modes(task_graph(key, tasks, scaled.values)),
        task_grams,
        _view_grams(x, size) if use_view_grams else None,
        widths,
        tasks.classes is not None,
        settings,
    )
    dtype = float_dtype(tasks.features)
    return jax.tree.map(lambda a: jnp.asarray(a, dtype if a.dtype.kind == "f" else None), design)


def _costs(labels: int, tasks: int, widths: tuple[int, ...], settings: Settings) -> dict[str, Any]:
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
    # With many views, trying each pair's atom outweighs a sweep's 40 gradients.
    return {form: cost * max(1, pairs / 40) for form, cost in costs.items()}


def _choose_form(
    form: str, labels: int, tasks: int, widths: tuple[int, ...], settings: Settings
) -> Any:
    costs = _costs(labels, tasks, widths, settings)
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


def _scale_labels(tasks: Tasks, labels: Array, used: np.ndarray) -> tuple[np.ndarray, Any, Any]:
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
    return (targets - targets.mean()) / targets.std(), targets.mean(), targets.std()


def _rows(x: ScaledViews, task: np.ndarray, size: int, keep_sparse: bool) -> Any:
    task = pad_to(task, size)
    if not (keep_sparse and is_sparse(x.values)):
        values = np.c_[np.ones(len(x.present)), to_dense(x.values) - x.present @ x.view_offsets]
        return DenseRows(task, pad_to(values, size))
    counts = np.diff(x.values.indptr)
    is_entry = np.arange(bucket(counts.max())) < counts[:, None]
    values, columns = np.zeros(is_entry.shape), np.zeros(is_entry.shape, np.int32)
    values[is_entry], columns[is_entry] = x.values.data, 1 + x.values.indices
    return SparseRows(
        task,
        pad_to(np.c_[np.ones(len(counts)), values], size),
        pad_to(np.pad(columns, ((0, 0), (1, 0))), size),
        pad_to(x.present.astype(float), size),
        np.pad(x.view_offsets, ((0, 0), (1, 0))),
    )


def _view_grams(x: ScaledViews, size: int) -> Float[Array, "pairs labels labels"]:
    """For each pair v ≥ w, the inner products of view v's rows with view w's, made symmetric."""
    pairs = np.tril_indices(len(x.widths))
    limits.check_memory(12.0 * len(pairs[0]) * size**2, "The views' Gram matrices", "Merge views.")
    starts, grams = np.cumsum([0, *x.widths]), []
    for v, w in zip(*pairs, strict=True):
        # The narrower view is padded with zeros, so only the leading columns meet.
        left, right = (slice(starts[u], starts[u] + min(x.widths[v], x.widths[w])) for u in (v, w))
        a, b, p, q = x.values[:, left], x.values[:, right], x.offset[left], x.offset[right]
        gram = inner_products(a, b) - np.outer(x.present[:, v], b @ p)
        gram -= np.outer(a @ q - x.present[:, v] * (p @ q), x.present[:, w])
        grams.append(pad_to(gram if v == w else gram + gram.T, size, size))
    return np.stack(grams)


def _laplacian_modes(weights: TaskMatrix) -> TaskGraph:
    eigenvalues, vectors = np.linalg.eigh(np.diag(weights.sum(axis=1)) - weights)
    eigenvalues = np.r_[0, eigenvalues[1:].clip(0)]
    kept = len(weights) - 1 if len(weights) <= MAX_EXACT_GRAPH_TASKS else _SMOOTH_MODES
    return TaskGraph(vectors[:, :kept], eigenvalues[:kept], eigenvalues[kept:].mean())

"""The PNBC likelihood, equations (5), (6) and (9), and its E-step (16).

The log-likelihood is a sum over labels, so it can be cut into blocks of one shape: a few labels
of one task, the rows that they reach, and the walk between the two. A large task fills several
blocks and a small one a single block, so that no task pays for the largest.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import (
    bucket,
    einsum,
    float_dtype,
    full_precision,
    is_traced,
    matmul,
    namespace,
    pad_to,
    pytree,
    static,
)
from ssmtl_jax._core.compiling import lean_jit
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    PyTree,
    Scalar,
)
from ssmtl_jax.data.multiclass import positive_classes
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.ssmtl.graph import DenseWalks, Walk
from ssmtl_jax.ssmtl.packing import Run, Shape, pack

LogitFn = Callable[[PyTree, Array], Array]
"""A base classifier: one task's parameters and (rows, ...) features to (rows,) logits."""


def linear_logits(
    weights: Float[Array, " weights"], features: Float[Array, "rows weights"]
) -> Column:
    """Equation (4)."""
    return matmul(features, weights)


@pytree
class Blocks:
    """Blocks of one shape. Without a walk, a block's labels are its rows."""

    task: Int[Array, " blocks"]
    features: Float[Array, "blocks rows ..."]
    labels: Float[Array, "blocks 2 labels"]  # one-hot; zero for padding
    walk: Float[Array, "blocks labels rows"] | None


@pytree
class Likelihood:
    """The labels of all tasks, ready to fit. Build one with `pnbc`; its fields are not public."""

    groups: tuple[Blocks, ...]
    num_tasks: int = static()
    logit_fn: LogitFn = static(default=linear_logits)

    def log_likelihood(self, params: PyTree) -> Scalar:
        """The logarithm of equation (9). Each leaf of `params` has a leading task axis."""
        return self.e_step(params)[0]

    def e_step(self, params: PyTree) -> tuple[Scalar, tuple[Float[Array, "blocks 2 rows"], ...]]:
        """The log-likelihood, and for each group the soft counts.

        A row's count for a class is the sum of ζ, equation (16), over the labels of that class.
        """
        values, counts = zip(
            *(_e_step(blocks, self.logits(params, blocks)) for blocks in self.groups), strict=True
        )
        return sum(values), counts

    @full_precision
    def logits(self, params: PyTree, blocks: Blocks) -> Float[Array, "blocks rows"]:
        """Each block under its own task's parameters."""
        own = jax.tree.map(lambda leaf: jnp.asarray(leaf)[blocks.task], params)
        return jax.vmap(self.logit_fn)(own, blocks.features)

    def pooled(self) -> "Likelihood":
        """The same labels and walks as a single task."""
        groups = tuple(dataclasses.replace(g, task=jnp.zeros_like(g.task)) for g in self.groups)
        return dataclasses.replace(self, groups=groups, num_tasks=1)


def expected_log_likelihood(
    logits: Float[Array, "*batch rows"], counts: Float[Array, "*batch 2 rows"]
) -> Scalar:
    """Equation (19) up to a constant: logistic regression with `counts`."""
    against, in_favour = _log_chances(logits)
    return jnp.sum(counts[..., 0, :] * against + counts[..., 1, :] * in_favour)


@jax.custom_jvp
def _log_chances(logits: Array) -> tuple[Array, Array]:
    """log σ(-z) and log σ(z). They share one logarithm, and neither cancels for confident rows."""
    shared = jnp.log1p(jnp.exp(-jnp.abs(logits)))
    return jnp.minimum(-logits, 0) - shared, jnp.minimum(logits, 0) - shared


@_log_chances.defjvp
def _log_chances_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[PyTree, PyTree]:
    # Differentiating through |z| would lose the curvature at zero, where every fit starts.
    (logits,), (change,) = primals, tangents
    slopes = -jax.lax.logistic(logits) * change, jax.lax.logistic(-logits) * change
    return _log_chances(logits), slopes


def _e_step(
    blocks: Blocks, logits: Float[Array, "blocks rows"]
) -> tuple[Scalar, Float[Array, "blocks 2 rows"]]:
    if blocks.walk is None:
        return expected_log_likelihood(logits, blocks.labels), blocks.labels
    # Summing (5) in logs costs an exponential for each label and row. Scaling by the block's
    # largest probability leaves two matrix products.
    log_base = jnp.stack(_log_chances(logits), axis=1)
    shift = jax.lax.stop_gradient(log_base.max(axis=2, keepdims=True))
    floor = 0.8 * np.log(jnp.finfo(logits.dtype).tiny)
    # Rows below the floor keep their gradient, so that a hopeless start can still recover.
    relative = log_base - shift
    base = jnp.exp(relative + jax.lax.stop_gradient(jnp.maximum(floor - relative, 0)))
    mixture = jnp.where(blocks.labels > 0, _by_class("blr,br->bl", blocks.walk, base), 1)
    counts = base * _by_class("blr,bl->br", blocks.walk, blocks.labels / mixture)
    return jnp.sum(blocks.labels * (jnp.log(mixture) + shift)), counts


def _by_class(subscripts: str, walk: Array, values: Array) -> Array:
    # Two matrix-vector products take a third of the time of one product with two columns.
    return jnp.stack([einsum(subscripts, walk, values[:, c]) for c in range(2)], axis=1)


def pnbc(
    tasks: Tasks,
    features: Shaped[Array, "rows ..."],
    walk: Walk | None = None,
    *,
    labels: Column | None = None,
    labeled: Column | None = None,
    logit_fn: LogitFn = linear_logits,
    max_labels: int | None = None,
) -> Likelihood:
    """The likelihood of parameterized neighbourhood-based classifiers, one for each task.

    p(y_i) = Σ_j b_ij σ(y_i g(x_j, θ)), where b is the walk. With no walk this is ordinary logistic
    regression, and only the labeled rows are touched. It is traceable in `features`, `labels`,
    `labeled` and a dense `walk`.

    Args:
        tasks: The rows' tasks and labels.
        features: A basis evaluated on every row, or whatever `logit_fn` takes.
        walk: From `random_walk`, or None for supervised learning.
        labels: Positive for the second class. Default: the labels in `tasks`.
        labeled: Which labels to use. Default: all that `tasks` has.
        logit_fn: The base classifier g. A new function object means a new compilation.
        max_labels: Room for this many labels a task, so that draws of any size up to it have
            one shape. With a traced mask the default is room for every row, and a mask that
            overflows the room makes the likelihood NaN.

    Example:
        >>> import numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> likelihood = sj.pnbc(tasks, sj.linear_basis(x))
        >>> round(float(likelihood.log_likelihood(np.zeros((2, 2)))), 3)  # 2 log ½
        -1.386
    """
    labels = tasks.binary_labels() if labels is None else labels
    mask = tasks.labeled if labeled is None else labeled
    chex.assert_equal_shape_prefix([tasks.index, features, labels, mask], 1)
    features = namespace(features, walk).asarray(features, float_dtype(features))
    xp = namespace(labels, mask, walk)
    positive, mask = xp.asarray(labels) > 0, xp.asarray(mask, bool)
    one_hot = xp.stack([mask & ~positive, mask & positive]).astype(features.dtype)
    if not is_traced(mask):
        _check_mask(tasks, mask, labels, max_labels)
    groups = _blocks(tasks, features, walk, one_hot, mask, max_labels)
    return Likelihood(groups, tasks.num_tasks, logit_fn)


def class_likelihoods(
    tasks: Tasks, features: Array, walk: Walk | None, num_classes: int
) -> Iterator[Likelihood]:
    """`pnbc` for each one-versus-rest problem, following the walk from the labels only once."""
    features = np.asarray(features, float_dtype(features))
    # Blocks only move labels about, so class numbers, from 1, can stand in for one-hot ones.
    numbers = np.tile((tasks.labels + 1) * tasks.labeled, (2, 1)).astype(features.dtype)
    groups = _blocks(tasks, features, walk, numbers, tasks.labeled, None)

    def relabel(blocks: Blocks, positive: int) -> Blocks:
        number = np.asarray(blocks.labels)[:, 0]
        is_positive = number == positive + 1
        one_hot = np.stack([(number > 0) & ~is_positive, is_positive], axis=1)
        return dataclasses.replace(blocks, labels=jax.device_put(one_hot.astype(number.dtype)))

    for positive in positive_classes(num_classes):
        yield Likelihood(tuple(relabel(blocks, positive) for blocks in groups), tasks.num_tasks)


def _blocks(
    tasks: Tasks,
    features: Array,
    walk: Walk | None,
    one_hot: Array,
    mask: Array,
    max_labels: int | None,
) -> tuple[Blocks, ...]:
    if walk is None:
        groups = [_supervised_blocks(tasks, features, one_hot, mask, max_labels)]
    else:
        if walk.num_rows != tasks.num_rows:
            raise ValueError(f"The walk has {walk.num_rows} rows, the tasks {tasks.num_rows}.")
        groups = [_dense_blocks(group, features, one_hot, mask, max_labels) for group in walk.dense]
        if walk.sparse:
            groups += _sparse_blocks(walk, features, one_hot, mask)
    return jax.device_put(tuple(groups))


def _check_mask(tasks: Tasks, mask: np.ndarray, labels: Array, max_labels: int | None) -> None:
    if not is_traced(labels):
        values = np.unique(np.asarray(labels)[mask]).astype(float)
        if not (np.isin(values, (0, 1)).all() or np.isin(values, (-1, 1)).all()):
            raise ValueError(f"labels must be boolean, 0/1 or -1/+1, but hold {values[:5]}.")
    most = np.bincount(tasks.index, mask).max()
    if max_labels is not None and most > max_labels:
        raise ValueError(f"A task has {most:.0f} labels, but max_labels is {max_labels}.")


def _supervised_blocks(
    tasks: Tasks, features: Array, one_hot: Array, mask: Array, max_labels: int | None
) -> Blocks:
    if is_traced(mask) and max_labels is not None:
        rows = np.stack([pad_to(own, tasks.sizes.max(), value=-1) for own in tasks.task_rows])
        labels, first = _labeled_first(_gather_labels(one_hot, rows), _room(max_labels))
        rows = _take(rows, first)
        return Blocks(np.arange(len(rows)), _gather(jnp.asarray(features), rows), labels, None)
    used = tasks.order if is_traced(mask) else tasks.order[mask[tasks.order]]
    counts = np.bincount(tasks.index[used], minlength=tasks.num_tasks)
    size = _room(min(counts.max(), 2 * counts.mean()) if max_labels is None else max_labels)
    blocks_per_task = np.maximum(np.ceil(counts / size).astype(int), 1)
    task = np.repeat(np.arange(tasks.num_tasks), blocks_per_task)
    if len(task) > tasks.num_tasks:
        task = pad_to(task, bucket(len(task)))
    shift = (np.cumsum(blocks_per_task) - blocks_per_task) * size - (np.cumsum(counts) - counts)
    rows = np.full((len(task), size), -1)
    rows.flat[np.arange(len(used)) + shift[tasks.index[used]]] = used
    return Blocks(task, _gather(features, rows), _gather_labels(one_hot, rows), None)


def _dense_blocks(
    group: DenseWalks, features: Array, one_hot: Array, mask: Array, max_labels: int | None
) -> Blocks:
    labels = _gather_labels(one_hot, group.rows)
    size = group.rows.shape[1]
    if max_labels is None and not is_traced(mask, group.rows):
        max_labels = (mask[group.rows] & (group.rows >= 0)).sum(axis=1).max()
    room = size if max_labels is None else min(_room(max_labels), size)
    labels, first = _labeled_first(labels, room)
    return Blocks(group.task, _gather(features, group.rows), labels, _take(group.matrix, first))


def _room(num_labels: int) -> int:
    """A size bucket. Among many labels they are finer, as padding then costs more."""
    grain = 1 << max(int(num_labels).bit_length() - 3, 0)
    return bucket(num_labels) if num_labels <= 64 else math.ceil(num_labels / grain) * grain


def _labeled_first(
    labels: Float[Array, "tasks 2 rows"], room: int
) -> tuple[Float[Array, "tasks 2 room"], Int[Array, "tasks room"]]:
    """The labels of the labeled rows, then padding, and those rows' positions."""
    xp, has_label = namespace(labels), labels.any(axis=1)
    first = xp.argsort(~has_label, axis=1, stable=True)[:, :room]
    kept = xp.take_along_axis(labels, first[:, None], axis=2)
    return xp.where(has_label.sum(axis=1)[:, None, None] > room, np.nan, kept), first


@lean_jit
def _take(values: Shaped[Array, "tasks rows ..."], positions: Int[Array, "tasks room"]) -> Array:
    return jax.vmap(lambda own, places: own[places])(values, positions)


def _sparse_blocks(walk: Walk, features: Array, one_hot: Array, mask: Array) -> list[Blocks]:
    if is_traced(mask):
        raise ValueError("A sparse walk needs a concrete mask, as it follows labeled rows only.")
    sources = [np.flatnonzero(mask[w.rows]) for w in walk.sparse]
    check_entries = partial(_check_neighbourhoods, sum(map(len, sources)))
    pairs = list(zip(walk.sparse, sources, strict=True))
    if 16.0 * sum(len(s) * len(w.rows) for w, s in pairs) > limits.MAX_BYTES:
        # Following them all would take minutes, so judge by a few first.
        largest, starts = max(pairs, key=lambda pair: len(pair[0].rows) * len(pair[1]))
        reach = largest.neighbourhoods(starts[:8]).nnz / len(starts[:8])
        check_entries(2 * sum(len(s) * min(reach, len(w.rows)) for w, s in pairs))
    reached = [w.neighbourhoods(s) for w, s in pairs]
    row_cost = 4 * features[0].size
    layout = pack(reached, row_cost)
    check_entries(sum(shape.entries(row_cost) for shape, _ in layout))

    def fill(shape: Shape, runs: list[Run]) -> Blocks:
        task = np.zeros(shape.blocks, int)
        rows = np.full((shape.blocks, shape.rows), -1)
        label_rows = np.full((shape.blocks, shape.labels), -1)
        matrix = np.zeros(shape, features.dtype)
        for block, (owner, labels, support) in enumerate(runs):
            own, starts = walk.sparse[owner], sources[owner][labels]
            task[block] = own.task
            rows[block, : len(support)] = own.rows[support]
            label_rows[block, : len(starts)] = own.rows[starts]
            weights = reached[owner][labels][:, support]
            matrix[block, : len(starts), : len(support)] = weights.toarray()
        return Blocks(task, _gather(features, rows), _gather_labels(one_hot, label_rows), matrix)

    return [fill(*group) for group in layout]


def _check_neighbourhoods(num_labels: int, entries: float) -> None:
    limits.check_memory(
        8.0 * entries,
        f"Holding the neighbourhoods of {num_labels:,} labels",
        "Walk fewer steps, or use semi_supervised=False: with so many labels it loses little.",
    )


def _gather(features: Array, rows: Array) -> Array:
    # Padding repeats the block's first row, which is finite wherever the block is.
    xp = namespace(rows)
    return features[xp.where(rows >= 0, rows, rows[:, :1])]


def _gather_labels(one_hot: Array, rows: Array) -> Array:
    return (one_hot[:, rows] * (rows >= 0)).swapaxes(0, 1)

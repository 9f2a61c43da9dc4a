"""How alike the tasks are, from their unlabeled rows."""

import dataclasses
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import (
    host_rng,
    is_traced,
    like,
    namespace,
    project,
    pytree,
    row_blocks,
    thinned,
)
from ssmtl_jax._core.distances import host_squared_distances, squared_distances
from ssmtl_jax._core.shapes import (
    Array,
    Key,
    Scalar,
    Table,
    TaskMatrix,
)
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.features.kernel import fit_kernel_features

_EMBEDDED_ROWS_PER_TASK = 2000
_MAX_LANDMARK_TASKS = 256
MAX_FACTORS = 11


@dataclasses.dataclass(frozen=True)
class TaskMeans:
    """Each task's mean in a kernel's feature space. Their distances are mean discrepancies."""

    means: Float[Array, "tasks features"]
    counts: Int[Array, " tasks"]  # of the rows behind each mean
    scatter: Float[Array, "features features"]  # of rows about their task's mean, summed

    def joined(self, new: "TaskMeans | None", ids: np.ndarray) -> "TaskMeans":
        """With `new` tasks too, in the sorted order of `ids`, which names these and then those."""
        if new is None:
            return self
        order = np.argsort(ids)
        stacked = np.r_[self.means, new.means][order], np.r_[self.counts, new.counts][order]
        return TaskMeans(*stacked, self.scatter + new.scatter)


def task_means(key: Key, tasks: Tasks, embed: Callable[[np.ndarray], np.ndarray]) -> TaskMeans:
    """From at most 2,000 rows a task. `embed` maps row numbers to features (rows, features)."""
    rng = host_rng(key)
    rows = np.concatenate(
        [rng.permutation(own)[:_EMBEDDED_ROWS_PER_TASK] for own in tasks.task_rows]
    )
    counts = np.bincount(tasks.index[rows], minlength=tasks.num_tasks)
    width = embed(rows[:1]).shape[1]
    sums, squares = np.zeros((tasks.num_tasks, width)), np.zeros((width, width))
    for block in row_blocks(len(rows), 1024):
        features = embed(rows[block]).astype(np.float64)
        np.add.at(sums, tasks.index[rows[block]], features)
        squares += features.T @ features
    means = sums / np.maximum(counts, 1)[:, None]
    return TaskMeans(means, counts, squares - sums.T @ means)


@pytree
class RowRelatedness:
    """The task kernel exp(-MMD² / width), along the directions in which tasks really differ.

    Its methods are traceable.
    """

    centre: Float[Array, " features"]
    directions: Float[Array, "features directions"]  # none if the tasks look alike
    noise_ratio: Float[Array, " directions"]  # a row's variance over that between tasks
    width: Scalar
    landmarks: Float[Array, "landmarks directions"]
    projection: Float[Array, "landmarks factors"]

    @property
    def tasks_differ(self) -> bool:
        return self.directions.shape[1] > 0

    def positions(
        self, means: Float[Array, "tasks features"], counts: Array
    ) -> Float[Array, "tasks _"]:
        """(tasks, directions). A task of few rows is drawn towards the centre."""
        trust = counts[:, None] / (counts[:, None] + self.noise_ratio)
        return trust * project(means - self.centre, self.directions)

    def kernel(self, a: Float[Array, "n axes"], b: Float[Array, "m axes"]) -> Float[Array, "n m"]:
        """Between the positions `a` and `b`."""
        distances = squared_distances if is_traced(a, b) else host_squared_distances
        return namespace(a, b).exp(-distances(a, b) / self.width)

    def loadings(
        self, means: Float[Array, "tasks features"], counts: Array
    ) -> Float[Array, "tasks _"]:
        """Of length at most one. Their products approximate the kernel."""
        return project(self.kernel(self.positions(means, counts), self.landmarks), self.projection)

    def expected_loadings(
        self, means: Float[Array, "tasks features"], counts: Array
    ) -> Float[Array, "tasks _"]:
        """Their mean over the positions that a task's rows allow. Few rows give short ones."""
        xp, doubt = (
            namespace(means, counts),
            self.noise_ratio / (counts[:, None] + self.noise_ratio),
        )
        # The mean of a Gaussian kernel over a Gaussian position is a wider and lower one.
        widths = self.width + 2 * doubt * self.landmarks.var(axis=0)
        gaps = self.positions(means, counts)[:, None] - self.landmarks
        logs = xp.log(self.width / widths)[:, None] / 2 - gaps**2 / widths[:, None]
        return project(xp.exp(logs.sum(axis=2)), self.projection)


def fit_row_relatedness(tasks: TaskMeans) -> RowRelatedness:
    """Keep the directions in which the means spread further than sampling noise can take them."""
    count, counts = len(tasks.counts), tasks.counts
    centre = counts @ tasks.means / counts.sum()
    within = tasks.scatter / max(counts.sum() - count, 1)
    scaled = np.sqrt(counts)[:, None] * (tasks.means - centre)
    _, singular, directions = np.linalg.svd(scaled, full_matrices=False)
    # If all tasks have one distribution, `scaled` has rows N(0, within). Gordon's inequality
    # bounds its mean largest singular value, and this adds two deviations to the bound.
    largest = np.sqrt(max(np.linalg.eigvalsh(within)[-1], 0))
    threshold = (np.sqrt(count) + 2) * largest + np.sqrt(max(within.trace(), 0)) + 1e-6
    is_real = (singular > threshold) & (counts.sum() > 2 * count)
    directions = directions[is_real].T
    noise = np.maximum(np.sum(directions * (within @ directions), axis=0), 1e-12)
    between = (singular[is_real] ** 2 - count * noise) / counts.sum()
    no_landmarks = directions[:0], np.zeros((0, 0))
    found = RowRelatedness(centre, directions, noise / between, 1.0, *no_landmarks)

    positions = found.positions(tasks.means, counts)
    # The mean squared distance, unless that would make noise look like a difference.
    width = max(
        2 * positions.var(axis=0).sum(), 16 * noise.sum() / max(np.median(counts), 1), 1e-12
    )
    landmarks = thinned(positions, _MAX_LANDMARK_TASKS)
    found = dataclasses.replace(found, width=float(width))
    values, vectors = np.linalg.eigh(found.kernel(landmarks, landmarks))
    values, vectors = values[::-1], vectors[:, ::-1]
    kept = min(np.searchsorted(np.cumsum(values), 0.95 * values.sum()) + 1, MAX_FACTORS)
    projection = vectors[:, :kept] / np.sqrt(values[:kept])
    return dataclasses.replace(found, landmarks=landmarks, projection=projection)


def task_kernel(key: Key, tasks: Tasks, x: Table) -> TaskMatrix:
    """How alike the tasks' rows are, from 0 to 1, in time linear in the rows.

    It is exp(-MMD² / mean MMD²) on the standardized rows `x`, and all ones if the tasks differ by
    no more than sampling noise. Use it in a `TaskCovariance`, such as 0.9 * kernel + 0.1 *
    identity, or with `eta_from_kernel`. On the host.

    Example:
        >>> import jax, ssmtl_jax as sj
        >>> task = np.repeat([0, 1, 2], 200)
        >>> x = np.random.default_rng(0).normal(size=(600, 2)) + 3 * (task[:, None] == 2)
        >>> task_kernel(jax.random.key(0), sj.make_tasks(x, task=task), x)[0].round().tolist()
        [1.0, 1.0, 0.0]
    """
    features = fit_kernel_features(key, x[tasks.sample_rows(key, 4096)])
    means = task_means(key, tasks, lambda rows: features(x[rows]))
    relatedness = fit_row_relatedness(means)
    positions = relatedness.positions(means.means, means.counts)
    return like(relatedness.kernel(positions, positions), x)


def eta_from_kernel(kernel: TaskMatrix, alike: Scalar = 0.3, unlike: Scalar = 1.5) -> TaskMatrix:
    """The soft DP's per-pair η: `alike` at kernel 1, and `unlike` at kernel 0. Traceable."""
    return (kernel * alike**2 + (1 - kernel) * unlike**2) ** 0.5

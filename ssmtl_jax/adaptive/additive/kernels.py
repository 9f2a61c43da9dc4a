"""The prior covariance, K = Σ a²(φ, ρ) · k_φ(x, x') · R_ρ(t, t'). All traceable."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import matmul, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Positions, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.features.encoding import soft_steps


@pytree
class Rows:
    """Rows as the kernels see them.

    Attributes:
        features: Blocks by name, each centred, with a variance of about one for each column of
            the table that it came from.
        codes: The levels of the categories that have too many for one-hot features.
        task: Each row's task position.
        loadings: Those of its task. Their products say how alike two tasks' rows are.
    """

    features: dict[str, Float[Array, "rows _"]]
    codes: Int[Array, "rows categories"]
    task: Positions
    loadings: Float[Array, "rows factors"]

    def __getitem__(self, rows: Array) -> "Rows":
        return jax.tree.map(lambda leaf: leaf[rows], self)


@pytree
class Sources:
    """Which of the table's columns each feature and each code came from.

    `num_tasks` counts one more than there are, which stands for any new task.
    """

    features: dict[str, Int[Array, " _"]]
    codes: Int[Array, " categories"]
    num_columns: int = static()
    num_tasks: int = static()


class Kernel(NamedTuple):
    """A function of two rows' inner product and squared distance, in one block of features."""

    block: str | None
    shape: Callable[[Array, Array], Array]


def _matern(_: Array, squared_distance: Array) -> Array:
    distance = jnp.sqrt(1.5 * squared_distance + 1e-8)
    return (1 + distance) * jnp.exp(-distance)


KERNELS = {
    "constant": Kernel(None, lambda product, _: jnp.ones_like(product)),
    "linear": Kernel("scores", lambda product, _: product),
    "smooth": Kernel("scores", _matern),
    "steps": Kernel("steps", lambda product, _: product),
    # The squared distance counts the thresholds between two rows, as if they split a tree.
    "boxes": Kernel("steps", lambda _, squared_distance: jnp.exp(-squared_distance / 2)),
}

RELATIONS: dict[str, Callable[[Rows, Rows], Array]] = {
    "all": lambda a, b: jnp.ones((1, 1), a.loadings.dtype),
    "none": lambda a, b: a.task[:, None] == b.task,
    "rows": lambda a, b: matmul(a.loadings, b.loadings.T),
}
"""Which tasks share a term: all, none, or those whose rows are alike."""

OWN = np.array([name == "none" for name in RELATIONS])
"""Marks the relation under which tasks are independent."""


@pytree
class Covariance:
    """The kernel's hyperparameters, as logarithms of factors on their typical values."""

    scales: Float[Array, "kernels relations"]
    relevance: Float[Array, " columns"]
    own_relevance: Float[Array, "kernels columns"]
    sharpness: Float[Array, " kernels"]
    task_scales: Float[Array, " tasks"]  # of each task's own terms
    sources: Sources
    unit: float = static()
    config: Config = static()

    @property
    def variances(self) -> Float[Array, "kernels relations"]:
        """a²."""
        typical = self.unit * np.array([scales for _, scales in self.config.terms])
        return (typical.astype(self.scales.dtype) * jnp.exp(self.scales)) ** 2

    def log_prior(self) -> Scalar:
        config = self.config
        pairs = [
            (self.scales, config.scale_spread),
            (self.relevance, config.relevance_spread),
            (self.own_relevance, config.own_relevance_spread),
            (self.sharpness, config.width_spread),
        ]
        # Heavy tails leave most tasks alike, and let a few have much larger terms of their own.
        tasks = jax.scipy.stats.t.logpdf(self.task_scales, 3, scale=config.task_spread).sum()
        return tasks - sum(jnp.sum((values / spread) ** 2) for values, spread in pairs) / 2

    def __call__(self, a: Rows, b: Rows, relations: Array = True) -> Float[Array, "n m"]:
        """K between two sets of rows, with only the `relations` that this mask marks."""
        used = np.flatnonzero(np.broadcast_to(relations, len(RELATIONS)))
        task_factors = jnp.exp(2 * jnp.take(self.task_scales, a.task, mode="clip"))[:, None]
        related = [
            relate(a, b) * (task_factors if is_own else 1)
            for relate, is_own in zip(RELATIONS.values(), OWN, strict=True)
        ]
        total = jnp.zeros((len(a.task), len(b.task)), self.scales.dtype)
        for number, variances in enumerate(self.variances):
            total += self._kernel(number, a, b) * sum(variances[r] * related[r] for r in used)
        return total

    def diagonal(self, rows: Rows) -> Column:
        return jax.vmap(lambda row: self(row[None], row[None])[0, 0])(rows)

    def _kernel(self, number: int, a: Rows, b: Rows) -> Array:
        block, shape = KERNELS[self.config.terms[number][0]]
        if block is None:
            one = jnp.ones((1, 1), self.scales.dtype)
            return shape(one, one)
        # Relevances sum to one, so that they leave the kernel's scale and width alone.
        relevance = jax.nn.softmax(self.relevance + self.own_relevance[number])
        weights, levels = relevance[self.sources.features[block]], relevance[self.sources.codes]
        left, right = a.features[block], b.features[block]
        product = matmul(left * weights, right.T)
        for column, weight in enumerate(levels):
            product += weight * (a.codes[:, column, None] == b.codes[:, column])
        norms = matmul(left**2, weights)[:, None] + matmul(right**2, weights) + 2 * levels.sum()
        return shape(product, jnp.exp(self.sharpness[number]) * jnp.maximum(norms - 2 * product, 0))


def typical_covariance(sources: Sources, unit: float, config: Config, dtype: Array) -> Covariance:
    """The mode of the hyperparameters' prior."""
    kernels, columns = len(config.terms), sources.num_columns
    shapes = (
        (kernels, len(RELATIONS)),
        (columns,),
        (kernels, columns),
        (kernels,),
        (sources.num_tasks,),
    )
    scales, relevance, own, sharpness, tasks = (jnp.zeros(shape, dtype) for shape in shapes)
    return Covariance(scales, relevance, own, sharpness, tasks, sources, unit, config)


def from_features(
    x: Float[Array, "rows columns"], task: Positions, num_tasks: int
) -> tuple[Rows, Sources]:
    """Rows for standardized features of your own, such as a network's. Traceable."""
    num_rows, width = x.shape
    steps = soft_steps(x, np.linspace(-2, 2, 9)).reshape(num_rows, -1) / 2
    rows = Rows({"scores": x, "steps": steps}, task[:, None][:, :0], task, x[:, :0])
    columns = {"scores": np.arange(width), "steps": np.repeat(np.arange(width), 9)}
    return rows, Sources(columns, np.zeros(0, int), width, num_tasks + 1)

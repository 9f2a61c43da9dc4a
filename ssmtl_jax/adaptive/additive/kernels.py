"""The prior covariance, K = Σ a²(φ, ρ) · k_φ(x, x') · R_ρ(t, t'). All traceable."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import matmul, namespace, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Positions, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.features.encoding import soft_steps


@pytree
class Rows:
    """Rows as the kernels see them.

    Attributes:
        features: Centred blocks by name. One with `Sources` has a variance of about one for each
            column of the table, and any other of one in all. A kernel without its block is left
            out.
        codes: The levels of the categories that have too many for one-hot features.
        task: Each row's task position.
        loadings: Those of its task. Their products say how alike two tasks are.
    """

    features: dict[str, Float[Array, "rows _"]]
    codes: Int[Array, "rows categories"]
    task: Positions
    loadings: Float[Array, "rows factors"]

    def __getitem__(self, rows: Array) -> "Rows":
        return jax.tree.map(lambda leaf: leaf[rows], self)


@pytree
class Sources:
    """Where the features came from, and what is expected of them.

    Attributes:
        features: For the blocks that are weighed column by column, each feature's column.
        codes: Each code's column.
        relevance: Each column's typical relevance, beside the others'. Zero for padding.
        num_tasks: One more than there are, which stands for any new task.
        emphasis: Factors on the typical scales in `Config.terms`.
    """

    features: dict[str, Int[Array, " _"]]
    codes: Int[Array, " categories"]
    relevance: Float[Array, " columns"]
    num_tasks: int = static()
    emphasis: Float[Array, "kernels relations"] | Scalar = 1.0


class Kernel(NamedTuple):
    """A function of two rows' inner product and their squared norms, in one block of features."""

    block: str | None
    shape: Callable[[Array, Array, Array], Array]
    interacts: bool = False


def _linear(product: Array, *_: Array) -> Array:
    return product


def _matern(product: Array, left: Array, right: Array) -> Array:
    distance = jnp.sqrt(1.5 * jnp.maximum(left + right - 2 * product, 0) + 1e-8)
    return (1 + distance) * jnp.exp(-distance)


def _pairs(product: Array, left: Array, right: Array) -> Array:
    """Products of two features. Its variance is bounded, so that rare levels do not blow it up."""
    return 4 * product**2 / (1 + left) / (1 + right)


def _triples(product: Array, left: Array, right: Array) -> Array:
    """Products of up to three features, bounded likewise."""
    bounded = 2 * product * jax.lax.rsqrt(1 + left) * jax.lax.rsqrt(1 + right)
    return (bounded + bounded**2 + bounded**3 / 2) / 2.5


def _near(product: Array, left: Array, right: Array) -> Array:
    """Part linear, to carry a label far along a manifold, and part local, for small clusters."""
    return 0.6 * product + 0.4 * jnp.exp(-jnp.maximum(left + right - 2 * product, 0))


KERNELS = {
    "constant": Kernel(None, _linear),
    "linear": Kernel("scores", _linear),
    "smooth": Kernel("scores", _matern),
    "steps": Kernel("steps", _linear),
    "pairs": Kernel("steps", _pairs, interacts=True),
    "triples": Kernel("steps", _triples, interacts=True),
    "principal": Kernel("principal", _linear),
    "manifold": Kernel("manifold", _near),
}

RELATIONS: dict[str, Callable[[Rows, Rows], Array]] = {
    "all": lambda a, b: jnp.ones((1, 1), a.loadings.dtype),
    "none": lambda a, b: a.task[:, None] == b.task,
    "alike": lambda a, b: matmul(a.loadings, b.loadings.T),
}
"""Which tasks share a term: all, none, or those that are alike, as their loadings say."""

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
        typical = self.unit * self.config.typical_scales * self.sources.emphasis
        return (typical.astype(self.scales.dtype) * namespace(self).exp(self.scales)) ** 2

    def rule_variances(self, blocks: Collection[str]) -> dict[str, Float[Array, " relations"]]:
        """a² for each kernel on one of these `blocks`, which leaves out the constant."""
        pairs = zip(self.config.terms, self.variances, strict=True)
        return {name: own for (name, _), own in pairs if KERNELS[name].block in blocks}

    def log_prior(self) -> Scalar:
        config, scales = self.config, self.scales.ravel()
        squares = matmul(scales, matmul(config.scale_precision.astype(scales.dtype), scales))
        squares += jnp.sum((self.sharpness / config.width_spread) ** 2)
        own = [[config.own_relevance_spreads[KERNELS[name].interacts]] for name, _ in config.terms]
        # Student's t with 3 degrees of freedom leaves most alike, and lets a few stand far out.
        heavy = (
            self.relevance / config.relevance_spread,
            self.own_relevance / np.array(own, scales.dtype),
            self.task_scales / config.task_spread,
        )
        return -squares / 2 - 2 * sum(jnp.log1p(values**2 / 3).sum() for values in heavy)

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
            if KERNELS[self.config.terms[number][0]].block in (None, *a.features):
                total += self._kernel(number, a, b) * sum(variances[r] * related[r] for r in used)
        return total

    def diagonal(self, rows: Rows) -> Column:
        return jax.vmap(lambda row: self(row[None], row[None])[0, 0])(rows)

    def _kernel(self, number: int, a: Rows, b: Rows) -> Array:
        block, shape, _ = KERNELS[self.config.terms[number][0]]
        if block is None:
            return jnp.ones((1, 1), self.scales.dtype)
        left, right = a.features[block], b.features[block]
        weights, levels = jnp.ones(left.shape[1], left.dtype), jnp.zeros(0, left.dtype)
        if block in self.sources.features:
            # Relevances sum to one, so that they leave the kernel's scale and width alone.
            typical = jnp.log(self.sources.relevance).astype(left.dtype)
            relevance = jax.nn.softmax(typical + self.relevance + self.own_relevance[number])
            weights, levels = relevance[self.sources.features[block]], relevance[self.sources.codes]
        product = matmul(left * weights, right.T)
        for column, weight in enumerate(levels):
            product += weight * (a.codes[:, column, None] == b.codes[:, column])
        norms = (matmul(x**2, weights) + levels.sum() for x in (left[:, None], right))
        return shape(*(jnp.exp(self.sharpness[number]) * part for part in (product, *norms)))


def typical_covariance(sources: Sources, unit: float, config: Config, dtype: Array) -> Covariance:
    """The mode of the hyperparameters' prior."""
    kernels, columns = len(config.terms), len(sources.relevance)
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
    steps = soft_steps(x, np.linspace(-2, 2, 9, dtype=x.dtype)).reshape(num_rows, -1) / 2
    rows = Rows({"scores": x, "steps": steps}, task[:, None][:, :0], task, x[:, :0])
    columns = {"scores": np.arange(width), "steps": np.repeat(np.arange(width), 9)}
    return rows, Sources(columns, np.zeros(0, int), np.ones(width), num_tasks + 1)

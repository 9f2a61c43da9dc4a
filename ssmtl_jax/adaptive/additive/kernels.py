"""The prior covariance, K = Σ a²(φ, ρ) · k_φ(x, x') · R_ρ(t, t'). All traceable."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ssmtl_jax._core.arrays import matmul, namespace, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.inputs import Cells, Rows, Sources
from ssmtl_jax.adaptive.additive.outputs import Outputs, first_outputs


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


def _overlap(product: Array, left: Array, right: Array) -> Array:
    """Tanimoto's kernel. On counts in unary code it is Σ min(x, x') / Σ max(x, x')."""
    return (product + 1e-3) / (left + right - product + 1e-3)


KERNELS = {
    "constant": Kernel(None, _linear),
    "linear": Kernel("scores", _linear),
    "smooth": Kernel("scores", _matern),
    "steps": Kernel("steps", _linear),
    "pairs": Kernel("steps", _pairs, interacts=True),
    "triples": Kernel("steps", _triples, interacts=True),
    "principal": Kernel("principal", _linear),
    "manifold": Kernel("manifold", _near),
    "minmax": Kernel("counts", _overlap),
}

RELATIONS: dict[str, Callable[[Rows, Rows], Array]] = {
    "all": lambda a, b: jnp.ones((1, 1), a.loadings.dtype),
    "none": lambda a, b: a.task[:, None] == b.task,
    "alike": lambda a, b: matmul(a.loadings, b.loadings.T),
}
"""Which tasks share a term: all, none, or those that are alike, as their loadings say.

Each further grouping adds one, which is "none" between its own levels.
"""

OWN = np.array([name == "none" for name in RELATIONS])
"""Marks the relation under which tasks are independent."""


LEARNT = "scales relevance own_relevance sharpness task_scales view_relevance outputs"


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
    view_relevance: Float[Array, " views"] | None = None
    outputs: Outputs | None = None

    @property
    def variances(self) -> Float[Array, "kernels relations"]:
        """a²."""
        typical = self.unit * self.config.typical_scales * self.sources.emphasis
        typical = typical[:, [*range(len(OWN)), *[OWN.argmax()] * self.sources.num_groupings]]
        return (typical.astype(self.scales.dtype) * namespace(self).exp(self.scales)) ** 2

    def rule_variances(self, blocks: Collection[str]) -> dict[str, Float[Array, " relations"]]:
        """a² under `RELATIONS`, for each kernel on one of these `blocks`, so not the constant."""
        pairs = zip(self.config.terms, self.variances[:, : len(OWN)], strict=True)
        return {name: own for (name, _), own in pairs if KERNELS[name].block in blocks}

    @property
    def row_root(self) -> Float[Array, "outputs rank"]:
        """The root of what one row's outputs share beyond its features."""
        assert self.outputs is not None
        return self.outputs.row_root(self.unit * self.config.row_scale)

    def column_weights(self, kernel: int) -> Float[Array, " columns"]:
        """They sum to one, so that they leave the kernel's scale and width alone."""
        typical = jnp.log(self.sources.relevance).astype(self.scales.dtype)
        logs = typical + self.relevance + self.own_relevance[kernel]
        if self.sources.views is not None:
            logs += jnp.sum(self.sources.views * self.view_relevance, axis=1)
        return jax.nn.softmax(logs)

    def view_weights(self, kernel: int) -> Float[Array, " views"]:
        """Their columns' weights, or zero for a view that gives this kernel no features."""
        sources, block = self.sources, KERNELS[self.config.terms[kernel][0]].block
        weights = jnp.sum(self.column_weights(kernel)[:, None] * sources.views, axis=0)
        if block in sources.features:
            return weights
        owners = (sources.view_features or {}).get(block or "", np.zeros(0, int))
        return weights * (owners[:, None] == np.arange(len(weights))).any(axis=0)

    def log_prior(self) -> Scalar:
        config, scales = self.config, self.scales.ravel()
        precision = config.scale_precision(self.scales.shape[1]).astype(scales.dtype)
        squares = self.sources.caution * matmul(scales, matmul(precision, scales))
        squares += jnp.sum((self.sharpness / config.width_spread) ** 2)
        if self.view_relevance is not None:
            squares += jnp.sum((self.view_relevance / config.view_spread) ** 2)
        if self.outputs is not None:
            squares -= 2 * self.outputs.log_prior(config)
        own = [[config.own_relevance_spreads[KERNELS[name].interacts]] for name, _ in config.terms]
        # Student's t with 3 degrees of freedom leaves most alike, and lets a few stand far out.
        heavy = (
            self.relevance / config.relevance_spread,
            self.own_relevance / np.array(own, scales.dtype),
            self.task_scales / config.task_spread,
        )
        return -squares / 2 - 2 * sum(jnp.log1p(values**2 / 3).sum() for values in heavy)

    def __call__(
        self, a: Rows | Cells, b: Rows | Cells, terms: Bool[Array, "..."] | bool = True
    ) -> Float[Array, "n m"]:
        """K between rows or between cells. `terms` masks the kernels and relations to use."""
        if isinstance(a, Rows) and isinstance(b, Rows):
            return self._between_rows(a, b, np.broadcast_to(terms, self.scales.shape))
        if isinstance(a, Rows) or isinstance(b, Rows) or self.outputs is None:
            raise TypeError("Cells go with cells, under a covariance that has outputs.")
        is_same = a.rows.identity[a.row, None] == b.rows.identity[b.row]  # type: ignore[index]
        rules = self(a.rows, b.rows, terms)[a.row][:, b.row]
        beyond = matmul(self.row_root[a.output], self.row_root[b.output].T)
        return rules * self.outputs.rules[a.output][:, b.output] + is_same * beyond

    def diagonal(self, rows: Rows | Cells) -> Column:
        if isinstance(rows, Rows):
            return jax.vmap(lambda row: self(row[None], row[None])[0, 0])(rows)
        assert self.outputs is not None
        rules = self.diagonal(rows.rows)[rows.row] * self.outputs.rules.diagonal()[rows.output]
        return rules + jnp.sum(self.row_root**2, axis=1)[rows.output]

    def _between_rows(self, a: Rows, b: Rows, terms: np.ndarray) -> Float[Array, "n m"]:
        task_factors = jnp.exp(2 * jnp.take(self.task_scales, a.task, mode="clip"))[:, None]
        related = [
            relate(a, b) * (task_factors if is_own else 1)
            for relate, is_own in zip(RELATIONS.values(), OWN, strict=True)
        ]
        related += [left[:, None] == right for left, right in zip(a.groups, b.groups, strict=True)]
        total = jnp.zeros((len(a.task), len(b.task)), self.scales.dtype)
        for number, variances in enumerate(self.variances):
            used = np.flatnonzero(terms[number])
            if len(used) and KERNELS[self.config.terms[number][0]].block in (None, *a.features):
                total += self._kernel(number, a, b) * sum(variances[r] * related[r] for r in used)
        return total

    def _kernel(self, number: int, a: Rows, b: Rows) -> Array:
        block, shape, _ = KERNELS[self.config.terms[number][0]]
        if block is None:
            return jnp.ones((1, 1), self.scales.dtype)
        left, right = a.features[block], b.features[block]
        weights, levels = self._weights(number, block, left.shape[1])
        if len(left) <= len(right):  # Weigh the side that has fewer rows.
            product = matmul(left * weights, right.T)
        else:
            product = matmul(left, (right * weights).T)
        for column, weight in enumerate(levels):
            product += weight * (a.codes[:, column, None] == b.codes[:, column])
        norms = [matmul(x**2, weights) + levels.sum() for x in (left[:, None], right)]
        if a.missing is not None and b.missing is not None:
            # A missing view has its usual variance, and is unlike that of any other row.
            views = self.view_weights(number)
            unknown = matmul(a.missing, views)[:, None], matmul(b.missing, views)
            product += unknown[0] * (a.identity[:, None] == b.identity)  # type: ignore[index]
            norms = [norm + extra for norm, extra in zip(norms, unknown, strict=True)]
        return shape(*(jnp.exp(self.sharpness[number]) * part for part in (product, *norms)))

    def _weights(self, number: int, block: str, width: int) -> tuple[Array, Array]:
        """Of a block's features, and of the codes."""
        sources, columns = self.sources, self.column_weights(number)
        if block in sources.features:
            return columns[sources.features[block]], columns[sources.codes]
        if sources.view_features is None:
            return jnp.ones(width, columns.dtype), columns[:0]
        return self.view_weights(number)[sources.view_features[block]], columns[:0]


def typical_covariance(sources: Sources, unit: float, config: Config, dtype: Array) -> Covariance:
    """Where the hyperparameters start: at the mode of their prior, but for the outputs'."""
    kernels, columns = len(config.terms), len(sources.relevance)
    shapes = (
        (kernels, len(RELATIONS) + sources.num_groupings),
        (columns,),
        (kernels, columns),
        (kernels,),
        (sources.num_tasks,),
    )
    scales, relevance, own, sharpness, tasks = (jnp.zeros(shape, dtype) for shape in shapes)
    views = None if sources.views is None else jnp.zeros(sources.views.shape[1], dtype)
    start = sources.output_loadings
    outputs = None if start is None else first_outputs(jnp.asarray(start, dtype))
    return Covariance(
        scales, relevance, own, sharpness, tasks, sources, unit, config, views, outputs
    )

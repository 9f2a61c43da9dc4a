"""The prior as a sum of components, each with its own weights for every level of one grouping.

    f(i, o) = Σ_components φ(x_i) · W[level(i)] · root[o]

Here φ holds a kernel's leading eigenfunctions, the weights W are standard normal, and root · rootᵀ
relates the outputs. What all rows share has one level, and a row's own effect a level for each
row. All traceable.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import einsum, in_blocks, matmul, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.additive.inputs import Points, Rows, as_cells
from ssmtl_jax.adaptive.additive.prior.covariance import NUM_RELATIONS, OWN, Covariance

Weights = Float[Array, "levels features rank draws"]
Grid = Float[Array, "rows outputs draws"]

_ROWS_AT_ONCE = 1024
_OWN_INDUCING_ROWS = 256


@pytree
class Layout:
    """The sizes of the components, which the host chooses.

    Attributes:
        inducing: Row numbers.
        levels: The sorted levels that have labels: of the tasks, then of each further grouping.
        widths: For each of those, how many features a level's own rules have. With none, the
            levels are few enough for their rules to go among the shared terms.
        num_draws: How many draws from the posterior give its variances.
    """

    inducing: Int[Array, " inducing"]
    levels: tuple[Int[Array, " _"], ...]
    widths: tuple[int, ...] = static()
    num_draws: int = static()


@pytree
class Design:
    """One component on some rows. A row whose level has no weights has features of zero."""

    features: Float[Array, "rows features"]
    level: Positions
    num_levels: int = static()

    def apply(self, weights: Weights, root: Float[Array, "outputs rank"]) -> Grid:
        if self.num_levels == 1:
            # One large product, where a gather would copy the weights for every row.
            values = jnp.tensordot(self.features, weights[0], 1, precision="highest")
        else:
            values = einsum("rf,rfkd->rkd", self.features, weights[self.level])
        return einsum("ok,rkd->rod", root, values)

    def curvatures(self, precision: Array, root: Array) -> Float[Array, "levels features k k"]:
        """The blocks of JᵀTJ within each feature of each level, for precisions (rows, outputs)."""
        if self.num_levels == 1:
            totals = matmul(self.features.T**2, precision)[None]
        else:
            products = self.features[:, :, None] ** 2 * precision[:, None]
            totals = jax.ops.segment_sum(products, self.level, self.num_levels)
        return jnp.tensordot(totals, root[:, :, None] * root[:, None], 1, precision="highest")


@pytree
class Component:
    """Nyström features of some of the kernel's terms, through their leading eigenvectors."""

    inducing: Rows
    axes: Float[Array, "inducing features"]
    levels: Int[Array, " levels"]
    terms: tuple[tuple[bool, ...], ...] = static()
    grouping: int | None = static()  # 0 for the tasks, and None if all rows share it

    def __call__(self, covariance: Covariance, rows: Rows) -> Design:
        def one_block(block: Rows) -> Array:
            return matmul(covariance(block, self.inducing, np.array(self.terms)), self.axes)

        if self.grouping is None:
            return Design(in_blocks(one_block, rows, _ROWS_AT_ONCE), jnp.zeros_like(rows.task), 1)
        features = in_blocks(one_block, _in_one_level(covariance, rows), _ROWS_AT_ONCE)
        return by_level(features, (rows.task, *rows.groups)[self.grouping], self.levels)


def by_level(features: Array, level: Positions, levels: Int[Array, " levels"]) -> Design:
    place = jnp.minimum(jnp.searchsorted(levels, level), len(levels) - 1)
    is_known: Bool[Array, " rows"] = levels[place] == level
    return Design(features * is_known[:, None], place, len(levels))


def find_components(covariance: Covariance, rows: Rows, layout: Layout) -> list[Component]:
    """The shared terms; then for each grouping its levels' offsets, and any rules of their own."""
    is_constant = ~covariance.is_rule[:, None]
    inducing = rows[layout.inducing]
    alike = _in_one_level(covariance, inducing[:_OWN_INDUCING_ROWS])
    components, shared = [], np.ones(covariance.log_scales.shape, bool)
    for grouping, (levels, width) in enumerate(zip(layout.levels, layout.widths, strict=True)):
        is_own = covariance.under(NUM_RELATIONS + grouping - 1 if grouping else OWN)
        choices = [(is_own & is_constant, alike[:1], 1), (is_own & ~is_constant, alike, width)]
        for terms, points, count in choices[: 1 + bool(width)]:
            components.append(_component(covariance, terms, points, count, levels, grouping))
            shared &= ~terms
    return [
        _component(covariance, shared, inducing, len(layout.inducing), rows.task[:1], None),
        *components,
    ]


def _component(
    covariance: Covariance,
    terms: np.ndarray,
    inducing: Rows,
    width: int,
    levels: Array,
    grouping: int | None,
) -> Component:
    values, vectors = jnp.linalg.eigh(covariance(inducing, inducing, terms))
    values, vectors = values[-width:], vectors[:, -width:]
    # Smaller eigenvalues are rounding errors.
    is_real = values > 8 * jnp.finfo(values.dtype).eps * values[-1]
    axes = vectors * jnp.where(is_real, jax.lax.rsqrt(jnp.maximum(values, 1e-20)), 0)
    return Component(inducing, axes, levels, tuple(map(tuple, terms.tolist())), grouping)


def _in_one_level(covariance: Covariance, rows: Rows) -> Rows:
    """As if all were of one new task, and of one level in each other grouping."""
    task = jnp.full_like(rows.task, covariance.sources.num_tasks)
    return dataclasses.replace(rows, task=task, groups=(task,) * len(rows.groups))


@pytree
class Basis:
    """All components. A label matrix has one more, for each labeled row's own effect."""

    covariance: Covariance
    components: list[Component]
    identities: Int[Array, " rows"] | None  # sorted

    def __call__(self, rows: Rows) -> list[Design]:
        designs = [component(self.covariance, rows) for component in self.components]
        if self.identities is not None:
            ones = jnp.ones_like(designs[0].features[:, :1])
            designs.append(by_level(ones, rows.identity, self.identities))
        return designs

    def roots(self) -> list[Float[Array, "outputs rank"]]:
        """For each component."""
        if (outputs := self.covariance.outputs) is None:
            return [jnp.ones((1, 1), self.covariance.dtype)] * len(self.components)
        return [jnp.linalg.cholesky(outputs.rules)] * len(self.components) + [
            self.covariance.row_root
        ]

    def missed(self, points: Points, designs: list[Design]) -> Column:
        """The prior variance that they leave out, such as that of a level without labels."""
        cells = as_cells(points)
        kept = (
            jnp.sum(design.features**2, axis=1)[cells.row] * jnp.sum(root**2, axis=1)[cells.output]
            for design, root in zip(designs, self.roots(), strict=True)
        )
        return self.covariance.diagonal(points) - sum(kept)

"""The prior as a sum of components, each with its own weights for every level of one grouping.

    f(i, o) = Σ_components φ(x_i) · W[level(i)] · root[o]

Here φ holds a kernel's leading eigenfunctions, the weights W are standard normal, and root · rootᵀ
relates the outputs. What all rows share has one level, and a row's own effect a level for each
row. A large category is a grouping too: its component is what K gains where two rows have one
level. All traceable.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import einsum, matmul, namespace, project, pytree, static
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.inputs import Points, Rows, as_cells
from ssmtl_jax.adaptive.additive.prior.covariance import NUM_RELATIONS, OWN, SHARED, Covariance

Weights = Float[Array, "levels features rank draws"]
Grid = Float[Array, "rows outputs draws"]

_OWN_INDUCING_ROWS = 256


@pytree
class Layout:
    """The sizes of the components, which the host chooses.

    Attributes:
        inducing: Row numbers.
        levels: The sorted levels that have labels: of the tasks, then of each further grouping, and
            then of the large categories.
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
    grouping: int | None = static()  # A place in `Layout.levels`, or None if all rows share it.
    num_categories: int = static()  # that have components of their own

    def __call__(self, covariance: Covariance, rows: Rows) -> Design:
        xp = namespace(self, covariance, rows)
        features = project(self.gram(covariance, rows), self.axes)
        if self.grouping is None:
            return Design(features, xp.zeros_like(rows.task), 1)
        return by_level(features, levels_of(rows)[self.grouping], self.levels)

    def gram(self, covariance: Covariance, rows: Rows) -> Float[Array, "rows inducing"]:
        """Its kernel, as if the rows had the inducing rows' level and shared no other."""
        inducing = self.inducing
        if self.grouping is not None:
            rows, inducing = (_in_one_level(covariance, own) for own in (rows, inducing))

        def with_codes(codes: Int[Array, " categories"]) -> Array:
            given = _coded(rows, codes), _coded(inducing, 0 * codes)
            return pieces.selected_gram(covariance, *given, np.array(self.terms))

        differing = np.ones(self.num_categories, np.int32)
        is_own = np.arange(self.num_categories) == self.category
        if not is_own.any():
            return with_codes(differing)
        return with_codes(differing - is_own) - with_codes(differing)

    @property
    def category(self) -> int:
        """Its place among the large categories, or a negative number if it is for none."""
        return (self.grouping or 0) - 1 - len(self.inducing.groups)


def levels_of(rows: Rows) -> list[Positions]:
    """In the order of `Layout.levels`."""
    return [rows.task, *rows.groups, *rows.codes.T]


def by_level(features: Array, level: Positions, levels: Int[Array, " levels"]) -> Design:
    xp = namespace(features, level, levels)
    place = xp.minimum(xp.searchsorted(levels, level), len(levels) - 1).astype(np.int32)
    is_known: Bool[Array, " rows"] = xp.asarray(levels)[place] == level
    return Design(features * is_known[:, None], place, len(levels))


def find_components(covariance: Covariance, rows: Rows, layout: Layout) -> list[Component]:
    """The shared terms; each grouping's offsets and rules; then each large category's effects."""
    num_groupings, is_constant = 1 + len(rows.groups), ~covariance.is_rule[:, None]
    inducing, num_categories = rows[layout.inducing], len(layout.levels) - num_groupings
    some, shared = inducing[:_OWN_INDUCING_ROWS], np.ones(covariance.log_scales.shape, bool)

    def component(terms: Array, points: Rows, width: int, grouping: int | None) -> Component:
        levels = rows.task[:1] if grouping is None else layout.levels[grouping]
        mask = tuple(map(tuple, terms.tolist()))
        found = Component(points, points.loadings, levels, mask, grouping, num_categories)
        return dataclasses.replace(found, axes=_axes(found, covariance, width=width))

    components = []
    for grouping, width in enumerate(layout.widths):
        if grouping >= num_groupings:
            terms = covariance.under(SHARED) & ~is_constant
            components.append(component(terms, some, max(width, 1), grouping))
            continue
        is_own = covariance.under(NUM_RELATIONS + grouping - 1 if grouping else OWN)
        choices = [(is_own & is_constant, some[:1], 1), (is_own & ~is_constant, some, width)]
        for terms, points, count in choices[: 1 + bool(width)]:
            components.append(component(terms, points, count, grouping))
            shared &= ~terms
    return [component(shared, inducing, len(layout.inducing), None), *components]


# In one program, as a stored model had it. Its draws turn with these vectors' last bits.
@functools.partial(pieces.piece, options=(), static_argnames="width")
def _axes(component: Component, covariance: Covariance, width: int) -> Float[Array, "_ features"]:
    values, vectors = jnp.linalg.eigh(component.gram(covariance, component.inducing))
    values, vectors = values[-width:], vectors[:, -width:]
    # Smaller eigenvalues are rounding errors.
    is_real = values > 8 * jnp.finfo(values.dtype).eps * values[-1]
    return vectors * jnp.where(is_real, jax.lax.rsqrt(jnp.maximum(values, 1e-20)), 0)


def _in_one_level(covariance: Covariance, rows: Rows) -> Rows:
    """As if all were of one new task, and of one level in each other grouping."""
    task = namespace(rows).full_like(rows.task, covariance.sources.num_tasks)
    return dataclasses.replace(rows, task=task, groups=(task,) * len(rows.groups))


def _coded(rows: Rows, codes: Int[Array, " categories"]) -> Rows:
    """All with these levels of the large categories, if those have components."""
    return dataclasses.replace(rows, codes=0 * rows.codes + codes) if len(codes) else rows


@pytree
class Basis:
    """All components. A label matrix has one more, for each labeled row's own effect."""

    covariance: Covariance
    components: list[Component]
    identities: Int[Array, " rows"] | None  # sorted

    def __call__(self, rows: Rows) -> list[Design]:
        designs = [component(self.covariance, rows) for component in self.components]
        if self.identities is not None:
            ones = namespace(designs).ones_like(designs[0].features[:, :1])
            designs.append(by_level(ones, rows.identity, self.identities))
        return designs

    def roots(self) -> list[Float[Array, "outputs rank"]]:
        """For each component."""
        xp = namespace(self)
        if (outputs := self.covariance.outputs) is None:
            return [xp.ones((1, 1), self.covariance.dtype)] * len(self.components)
        roots = [xp.linalg.cholesky(outputs.rules)] * len(self.components)
        return [root.astype(self.covariance.dtype) for root in (*roots, self.covariance.row_root)]

    def missed(self, points: Points, designs: list[Design]) -> Column:
        """The prior variance that they leave out, such as that of a level without labels."""
        cells, xp = as_cells(points), namespace(self, points, designs)
        kept = (
            xp.sum(design.features**2, axis=1)[cells.row] * xp.sum(root**2, axis=1)[cells.output]
            for design, root in zip(designs, self.roots(), strict=True)
        )
        return pieces.diagonal(self.covariance, points) - sum(kept)

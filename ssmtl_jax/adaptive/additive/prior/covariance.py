"""The prior covariance, K = Σ a²(term, relation) · k_term(x, x') · R(t, t'). All traceable."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ssmtl_jax._core.arrays import is_staged, matmul, namespace, project, static
from ssmtl_jax._core.shapes import Array, Column, PyTree, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.inputs import Cells, Points, Rows, Sources, share_a_row
from ssmtl_jax.adaptive.additive.learnable import Learnable, fixed
from ssmtl_jax.adaptive.additive.prior.kernels import Gram, Kernel, WeightedFeatures
from ssmtl_jax.adaptive.additive.prior.outputs import Outputs, first_outputs, log_heavy_tails
from ssmtl_jax.adaptive.additive.prior.terms import Term, check_terms

SHARED, OWN, ALIKE = range(3)
"""The relations between tasks, in the order of `Term.scales`. Each further grouping adds one."""

NUM_RELATIONS = 3

Selection = Bool[Array, "..."] | bool
"""Which of the terms, under which relations. It must broadcast to (terms, relations)."""


class Covariance(Learnable):
    """Call it on two sets of rows. Its learnt fields are logs of factors on their typical values.

    Attributes:
        log_scales: On each term's scale a, under each relation.
        log_relevance: On each column's relevance, and
        log_term_relevance: what each term adds to that.
        log_task_scales: On the scales of each task's own terms.
        unit: The family's typical spread of the latent values, in which scales are given.
    """

    terms: tuple[Term, ...]
    log_scales: Float[Array, "terms relations"]
    log_relevance: Float[Array, " columns"]
    log_term_relevance: Float[Array, "terms columns"]
    log_task_scales: Float[Array, " tasks"]
    log_view_relevance: Float[Array, " views"] | None
    outputs: Outputs | None
    sources: Sources = fixed()
    unit: Scalar = fixed()
    config: Config = static()

    @property
    def dtype(self) -> np.dtype:
        return self.log_scales.dtype

    @property
    def typical_scales(self) -> Float[Array, "terms relations"]:
        """As the terms give them. A further grouping's are those of the tasks' own rules."""
        return np.array([term.scales for term in self.terms])[:, self._like_relations]

    @property
    def _like_relations(self) -> list[int]:
        return [SHARED, OWN, ALIKE, *[OWN] * self.sources.num_groupings]

    @property
    def variances(self) -> Float[Array, "terms relations"]:
        """a²."""
        xp = namespace(self.log_scales, self.sources.emphasis, self.unit)
        emphasis = xp.broadcast_to(self.sources.emphasis, (len(self.terms), NUM_RELATIONS))
        typical = self.unit * self.typical_scales * emphasis[:, np.array(self._like_relations)]
        return (typical.astype(self.dtype) * xp.exp(self.log_scales)) ** 2

    @property
    def is_rule(self) -> Bool[Array, " terms"]:
        """Which terms see the rows, and so are more than a level."""
        return np.array([term.block is not None for term in self.terms])

    def under(self, *relations: int) -> Bool[Array, " relations"]:
        """The `Selection` of all terms under these relations."""
        return np.isin(np.arange(self.log_scales.shape[1]), relations)

    def only(self, selected: Selection) -> "Covariance":
        """With no variance in any other term. It has the same shapes, so shares programs."""
        log_scales = namespace(self).where(selected, self.log_scales, -np.inf)
        return dataclasses.replace(self, log_scales=log_scales)

    @property
    def row_root(self) -> Float[Array, "outputs rank"]:
        """The root of what one row's outputs share beyond its features."""
        assert self.outputs is not None
        return self.outputs.row_root(self.unit * self.config.row_scale)

    def points(self, rows: Rows) -> Points:
        """All outputs of the `rows`, row by row."""
        if self.outputs is None:
            return rows
        count = len(self.outputs.scales)
        cells = namespace(rows).arange(rows.task.shape[0] * count, dtype=np.int32)
        return Cells(rows, cells // count, cells % count)

    @property
    def column_weights(self) -> Float[Array, "terms columns"]:
        """A term's sum to one, so that they leave its scale and width alone."""
        logs = self.log_relevance + self.log_term_relevance
        if self.sources.views is not None:
            logs = logs + (self.sources.views * self.log_view_relevance).sum(axis=1)
        xp = namespace(self, logs)
        weights = self.sources.relevance * xp.exp(logs - logs.max(axis=1, keepdims=True))
        return (weights / weights.sum(axis=1, keepdims=True)).astype(self.dtype)

    @property
    def view_weights(self) -> Float[Array, "terms views"]:
        """Their columns' weights, or zero for a view that gives a term no features."""
        sources = self.sources
        assert sources.views is not None
        weights = matmul(self.column_weights, sources.views)
        views = np.arange(weights.shape[1])

        def is_seen(block: str | None) -> Bool[Array, " views"]:
            owners = (sources.view_features or {}).get(block or "", np.zeros(0, int))
            return (owners[:, None] == views).any(axis=0) | (block in sources.features)

        return weights * jnp.stack([is_seen(term.block) for term in self.terms])

    def log_prior(self) -> Scalar:
        """Of all learnt fields, up to a constant."""
        config, scales = self.config, self.log_scales.ravel()
        precision = config.scale_precision(self.is_rule, self.log_scales.shape[1])
        total = -matmul(scales, matmul(precision.astype(self.dtype), scales))
        total = total / 2 + sum(term.kernel.log_prior() for term in self.terms)
        if self.log_view_relevance is not None:
            total -= jnp.sum((self.log_view_relevance / config.view_spread) ** 2) / 2
        if self.outputs is not None:
            total += self.outputs.log_prior(config)
        spreads = [[config.own_relevance_spreads[term.kernel.interacts]] for term in self.terms]
        return total + log_heavy_tails(
            self.log_relevance / config.relevance_spread,
            self.log_term_relevance / np.array(spreads, self.dtype),
            self.log_task_scales / config.task_spread,
        )

    def step_sizes(self, rows: Rows) -> dict[str, PyTree]:
        """Factors on the learning rate, laid out as `learnt` is. Kernels try theirs on `rows`."""

        def gram(number: int, kernel: Kernel) -> Gram:
            term = dataclasses.replace(self.terms[number], kernel=kernel)
            return _gram(term, rows, rows, self._weights()[number])

        terms = tuple(
            {"kernel": term.kernel.step_sizes(partial(gram, number))}
            for number, term in enumerate(self.terms)
        )
        return jax.tree.map(lambda _: 1.0, self.learnt()) | {"terms": terms}

    def __call__(self, a: Points, b: Points, selected: Selection = True) -> Float[Array, "n m"]:
        """K between rows or between cells."""
        if isinstance(a, Rows) and isinstance(b, Rows):
            return self._between_rows(a, b, selected & (self.typical_scales > 0))
        if isinstance(a, Rows) or isinstance(b, Rows) or self.outputs is None:
            raise TypeError("Cells go with cells, under a covariance that has outputs.")
        return self.between_cells(a, b, self(a.rows, b.rows, selected))

    def between_cells(
        self, a: Cells, b: Cells, between_rows: Float[Array, "rows others"]
    ) -> Float[Array, "n m"]:
        """From K between the cells' rows."""
        assert self.outputs is not None
        xp = namespace(self, a, b, between_rows)
        rules = xp.asarray(between_rows)[a.row][:, b.row]
        total = rules * xp.asarray(self.outputs.rules)[a.output][:, b.output]
        if a.has_row_effects and b.has_row_effects:
            root = xp.asarray(self.row_root)
            total += share_a_row(a, b) * project(root[a.output], root[b.output].T)
        return total

    def diagonal(self, points: Points) -> Column:
        if isinstance(points, Rows):
            return jax.vmap(lambda row: self(row[None], row[None])[0, 0])(points)
        return self.cell_variances(points, self.diagonal(points.rows))

    def cell_variances(self, cells: Cells, of_rows: Column) -> Float[Array, " cells"]:
        """From K's diagonal within the cells' rows."""
        assert self.outputs is not None
        xp = namespace(self, cells, of_rows)
        rules = xp.asarray(of_rows)[cells.row] * xp.diagonal(self.outputs.rules)[cells.output]
        return rules + xp.sum(self.row_root**2, axis=1)[cells.output] * cells.has_row_effects

    def relations(self, a: Rows, b: Rows) -> list[Float[Array, "n m"]]:
        """R for each relation."""
        in_one_task = a.task[:, None] == b.task
        xp = jnp if is_staged(self, a, b) else np
        task_factors = xp.exp(2 * xp.take(self.log_task_scales, a.task, mode="clip"))
        alike = project(a.loadings, b.loadings.T)
        if a.unplaced is not None and b.unplaced is not None:
            alike += in_one_task * a.unplaced[:, None]
        return xp.broadcast_arrays(
            xp.ones((1, 1), self.dtype),
            in_one_task * xp.where(a.task < 0, 0, task_factors)[:, None],
            alike,
            *(left[:, None] == right for left, right in zip(a.groups, b.groups, strict=True)),
        )

    def _between_rows(self, a: Rows, b: Rows, selected: np.ndarray) -> Float[Array, "n m"]:
        related = self.relations(a, b)
        total, weights = jnp.zeros(related[0].shape, self.dtype), self._weights()
        for number, variances in enumerate(jnp.unstack(self.variances)):
            if len(relations := np.flatnonzero(selected[number])):
                sharing = sum(variances[r] * related[r].astype(self.dtype) for r in relations)
                total += _gram(self.terms[number], a, b, weights[number]) * sharing
        return total

    def _weights(self) -> list["_Weights"]:
        """For each term. They are gathered for all at once, which compiles faster."""
        sources, columns = self.sources, self.column_weights
        views = columns[:, :0] if sources.views is None else self.view_weights
        by_column = {name: columns[:, owners] for name, owners in sources.features.items()}
        by_view = {name: views[:, owners] for name, owners in (sources.view_features or {}).items()}
        blocks = {name: jnp.unstack(rows) for name, rows in (by_view | by_column).items()}
        codes = columns[:, sources.codes]
        return [
            _Weights(
                blocks[term.block][number] if term.block in blocks else None,
                codes[number] if term.block in by_column else codes[number, :0],
                views[number],
            )
            for number, term in enumerate(self.terms)
        ]


class _Weights(NamedTuple):
    """A term's: of the features in its block, of the large categories, and of the views."""

    features: Float[Array, " features"] | None  # None if all are one
    codes: Float[Array, " categories"]
    views: Float[Array, " views"]


def _gram(term: Term, a: Rows, b: Rows, weights: _Weights) -> Gram:
    if term.columns is not None:
        return term.on_columns(a, b)
    left, right = (rows.features[term.block or ""] for rows in (a, b))
    product: Array = sum(
        weight * (a.codes[:, column, None] == b.codes[:, column])
        for column, weight in enumerate(weights.codes)
    )
    left_norm = right_norm = weights.codes.sum()
    if a.missing is not None and b.missing is not None:
        # A missing view has its usual variance, and is unlike that of any other row.
        unknown = matmul(a.missing, weights.views)[:, None]
        product += unknown * (a.identity[:, None] == b.identity)  # type: ignore[index]
        left_norm, right_norm = left_norm + unknown, right_norm + matmul(b.missing, weights.views)
    each = jnp.ones(left.shape[1], left.dtype) if weights.features is None else weights.features
    hidden = product, left_norm, right_norm
    return term.kernel.on_features(WeightedFeatures(left, right, each, hidden))


def typical_covariance(
    terms: Sequence[Term], rows: Rows, sources: Sources, unit: float, config: Config, dtype: Array
) -> Covariance:
    """Where the hyperparameters start: at the mode of their prior, but for the outputs'."""
    check_terms(terms, rows)
    xp, columns = namespace(terms, sources), len(sources.relevance)
    zeros = partial(xp.zeros, dtype=dtype)
    covariance = Covariance(
        terms=tuple(terms),
        log_scales=zeros((len(terms), NUM_RELATIONS + sources.num_groupings)),
        log_relevance=zeros(columns),
        log_term_relevance=zeros((len(terms), columns)),
        log_task_scales=zeros(sources.num_tasks),
        log_view_relevance=None if sources.views is None else zeros(sources.views.shape[1]),
        outputs=None if sources.output_loadings is None else first_outputs(sources.output_loadings),
        sources=sources,
        unit=unit,
        config=config,
    )
    return covariance.with_learnt(
        jax.tree.map(partial(xp.asarray, dtype=dtype), covariance.learnt())
    )

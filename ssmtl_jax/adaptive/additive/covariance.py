"""The prior covariance, K = Σ a²(term, relation) · k_term(x, x') · R(t, t'). All traceable."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ssmtl_jax._core.arrays import matmul, namespace, static
from ssmtl_jax._core.shapes import Array, Column, PyTree, Scalar
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.inputs import Cells, Points, Rows, Sources
from ssmtl_jax.adaptive.additive.kernels import Gram, Kernel, WeightedFeatures
from ssmtl_jax.adaptive.additive.learnable import Learnable, fixed
from ssmtl_jax.adaptive.additive.outputs import Outputs, first_outputs, log_heavy_tails
from ssmtl_jax.adaptive.additive.terms import Term, check_terms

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
    unit: float = static()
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
        xp = namespace(self.log_scales, self.sources.emphasis)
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
        cells = jnp.arange(rows.task.shape[0] * count)
        return Cells(rows, cells // count, cells % count)

    def column_weights(self, term: int) -> Float[Array, " columns"]:
        """They sum to one, so that they leave the term's scale and width alone."""
        typical = jnp.log(self.sources.relevance).astype(self.dtype)
        logs = typical + self.log_relevance + self.log_term_relevance[term]
        if self.sources.views is not None:
            logs += jnp.sum(self.sources.views * self.log_view_relevance, axis=1)
        return jax.nn.softmax(logs)

    def view_weights(self, term: int) -> Float[Array, " views"]:
        """Their columns' weights, or zero for a view that gives this term no features."""
        sources, block = self.sources, self.terms[term].block
        weights = jnp.sum(self.column_weights(term)[:, None] * sources.views, axis=0)
        if block in sources.features:
            return weights
        owners = (sources.view_features or {}).get(block or "", np.zeros(0, int))
        return weights * (owners[:, None] == np.arange(len(weights))).any(axis=0)

    def log_prior(self) -> Scalar:
        """Of all learnt fields, up to a constant."""
        config, scales = self.config, self.log_scales.ravel()
        precision = config.scale_precision(self.is_rule, self.log_scales.shape[1])
        total = -self.sources.caution * matmul(scales, matmul(precision.astype(self.dtype), scales))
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
            return self._gram(
                number, rows, rows, dataclasses.replace(self.terms[number], kernel=kernel)
            )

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
        rules = self(a.rows, b.rows, selected)[a.row][:, b.row]
        total = rules * self.outputs.rules[a.output][:, b.output]
        if a.has_row_effects and b.has_row_effects:
            is_same = a.rows.identity[a.row, None] == b.rows.identity[b.row]  # type: ignore[index]
            total += is_same * matmul(self.row_root[a.output], self.row_root[b.output].T)
        return total

    def diagonal(self, points: Points) -> Column:
        if isinstance(points, Rows):
            return jax.vmap(lambda row: self(row[None], row[None])[0, 0])(points)
        assert self.outputs is not None
        rules = self.diagonal(points.rows)[points.row]
        beyond = jnp.sum(self.row_root**2, axis=1)[points.output] * points.has_row_effects
        return rules * self.outputs.rules.diagonal()[points.output] + beyond

    def _between_rows(self, a: Rows, b: Rows, selected: np.ndarray) -> Float[Array, "n m"]:
        task_factors = jnp.exp(2 * jnp.take(self.log_task_scales, a.task, mode="clip"))
        related = [
            jnp.ones((1, 1), self.dtype),
            (a.task[:, None] == b.task) * jnp.where(a.task < 0, 0, task_factors)[:, None],
            matmul(a.loadings, b.loadings.T),
            *(left[:, None] == right for left, right in zip(a.groups, b.groups, strict=True)),
        ]
        total, variances = jnp.zeros((a.task.shape[0], b.task.shape[0]), self.dtype), self.variances
        for number, term in enumerate(self.terms):
            if len(used := np.flatnonzero(selected[number])):
                shared = sum(variances[number, relation] * related[relation] for relation in used)
                total += self._gram(number, a, b, term) * shared
        return total

    def _gram(self, number: int, a: Rows, b: Rows, term: Term) -> Gram:
        if term.columns is not None:
            return term.on_columns(a, b)
        left, right = (rows.features[term.block or ""] for rows in (a, b))
        weights, code_weights = self._feature_weights(number, left.shape[1])
        product: Array = sum(
            weight * (a.codes[:, column, None] == b.codes[:, column])
            for column, weight in enumerate(code_weights)
        )
        left_norm = right_norm = code_weights.sum()
        if a.missing is not None and b.missing is not None:
            # A missing view has its usual variance, and is unlike that of any other row.
            views = self.view_weights(number)
            unknown = matmul(a.missing, views)[:, None]
            product += unknown * (a.identity[:, None] == b.identity)  # type: ignore[index]
            left_norm, right_norm = left_norm + unknown, right_norm + matmul(b.missing, views)
        hidden = product, left_norm, right_norm
        return term.kernel.on_features(WeightedFeatures(left, right, weights, hidden))

    def _feature_weights(self, number: int, width: int) -> tuple[Array, Array]:
        """Of the features in a term's block, and of the large categories."""
        sources, columns, block = (
            self.sources,
            self.column_weights(number),
            self.terms[number].block,
        )
        if block in sources.features:
            return columns[sources.features[block]], columns[sources.codes]
        if block in (sources.view_features or {}):
            return self.view_weights(number)[sources.view_features[block]], columns[:0]  # type: ignore[index]
        return jnp.ones(width, columns.dtype), columns[:0]


def typical_covariance(
    terms: Sequence[Term], rows: Rows, sources: Sources, unit: float, config: Config, dtype: Array
) -> Covariance:
    """Where the hyperparameters start: at the mode of their prior, but for the outputs'."""
    check_terms(terms, rows)
    zeros, columns = partial(jnp.zeros, dtype=dtype), len(sources.relevance)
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
        jax.tree.map(partial(jnp.asarray, dtype=dtype), covariance.learnt())
    )

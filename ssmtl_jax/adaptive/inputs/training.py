"""The labels that a model holds, with their encoded rows and their terms. On the host."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import float_dtype, pad_to
from ssmtl_jax._core.shapes import Array, Column, Mask, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.inputs import Rows, Sources
from ssmtl_jax.adaptive.additive.prior.terms import check_terms
from ssmtl_jax.adaptive.inputs.encoding import Encoding
from ssmtl_jax.adaptive.inputs.lines import need_own_scales
from ssmtl_jax.adaptive.inputs.preparation import Prepared
from ssmtl_jax.adaptive.inputs.targets import Targets, possible_targets
from ssmtl_jax.columns.category import OneHot
from ssmtl_jax.columns.unused import Exposure
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.data.weights import as_counts
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.rows import MAX_FACTORS


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What the user has asked for.

    Attributes:
        target: "classes", or a name in `LIKELIHOODS`.
        ranks: For ordered classes, each output's classes' places in their order.
        family: The user's own, in place of the target's usual one.
        terms: The user's own. Their columns are positions among the features.
        solver: The user's own, in place of the one that suits the problem's size.
        weight_kind: Whether weights are "counts" or "relative", or "auto".
    """

    target: str = "classes"
    ranks: tuple[tuple[int, ...], ...] | None = None
    family: additive.Family | None = None
    config: additive.Config = dataclasses.field(default_factory=additive.Config)
    terms: tuple[additive.Term, ...] = ()
    has_default_terms: bool = True
    solver: additive.Solver | None = None
    weight_kind: str = "auto"


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """Labels are numbered row by row."""

    recipe: Recipe
    prepared: Prepared
    ledger: Ledger

    @property
    def labeled(self) -> Tasks:
        return self.ledger.rows

    @functools.cached_property
    def weighed(self) -> Tasks:
        """`labeled`, with weights that are counts."""
        weights = as_counts(self.labeled, self.recipe.weight_kind)
        return dataclasses.replace(self.labeled, weights=weights)

    @property
    def times(self) -> Column | None:
        """Each labeled row's, if the table is a panel. A blank comes before all others."""
        column = self.prepared.kinds.time_column
        return None if column is None else np.nan_to_num(self.labeled.column(column), nan=-np.inf)

    @functools.cached_property
    def is_forecast(self) -> bool:
        """Whether it is a panel whose labels leave few gaps, so that forecasts are wanted."""
        if (column := self.prepared.kinds.time_column) is None or self.times is None:
            return False
        past = np.mean(self.prepared.sample.column(column) <= self.times.max())
        return bool(past * self.prepared.num_rows < 1.5 * len(self.times))

    def possible_targets(self) -> list[Targets]:
        """One for each likelihood that is worth a fit. The plainest comes first."""
        return possible_targets(self.recipe, self.weighed, self.sources.num_tasks, self.is_forecast)

    def forward_folds(self, count: int, is_usable: Mask | bool = True) -> Positions:
        """Which of `count` stretches of a panel's last usable times each label is in, or -1."""
        assert self.times is not None
        times = self.times[self.cells[0]]
        distinct = np.unique(times[np.full(len(times), is_usable)])
        length = max(round(len(distinct) / (3 + 2 * count)), 1)
        position = np.searchsorted(distinct, times) - max(len(distinct) - count * length, 1)
        return np.maximum(position // length, -1)

    @property
    def config(self) -> additive.Config:
        return self.recipe.config

    @property
    def is_learnable(self) -> bool:
        """Whether there is a label, and for classes two to tell apart."""
        labeled = self.labeled
        return labeled.num_rows > 0 and (labeled.classes is None or labeled.most_classes > 1)

    @functools.cached_property
    def cells(self) -> Int[Array, "2 labels"]:
        """Each label's row and output."""
        return np.array(np.nonzero(self.labeled.has_label))

    @property
    def num_labels(self) -> int:
        return self.cells.shape[1]

    @functools.cached_property
    def _added_terms(self) -> list[additive.Term]:
        """The user's and the column kinds', with their columns as places in `x`."""
        kinds, kept = self.prepared.kinds, self.prepared.features.kept.tolist()
        brought = [
            term for column, kind in sorted(kinds.special.items()) for term in kind.terms(column)
        ]
        terms = []
        for term in (*brought, *self.recipe.terms):
            if set(term.columns or ()) - set(kept):
                raise ValueError(
                    f"The term {term.title!r} needs a column that is one of hundreds which are "
                    "mostly zero, and those are read together, as counts of words."
                )
            columns = term.columns and [kept.index(column) for column in term.columns]
            terms.append(dataclasses.replace(term, columns=columns))
        return terms

    @functools.cached_property
    def terms(self) -> list[additive.Term]:
        blocks, labeled = set(self.blank_row.features), self.labeled
        has_numbers = labeled.classes is None and labeled.num_rows and labeled.further_parts is None
        if not (
            has_numbers and any(need_own_scales(self.rows, y) for y in labeled.label_matrix.T[:8])
        ):
            blocks.discard("values")
        default = (
            additive.default_terms(blocks, self.config) if self.recipe.has_default_terms else []
        )
        terms = [*default, *self._added_terms]
        check_terms(terms, self.blank_row)
        return terms

    @functools.cached_property
    def encoding(self) -> Encoding:
        features = self.prepared.features.knowing(self.labeled.features)
        exposures = np.searchsorted(features.kept, self.prepared.kinds.positions(Exposure)).tolist()
        return Encoding(
            features=features,
            groupings=self.prepared.groupings,
            exposure=next(iter(exposures), None),
            has_outputs=self.labeled.outputs is not None,
            keeps_columns=any(term.columns for term in self._added_terms),
            dtype=float_dtype(self.labeled.features),
        )

    @functools.cached_property
    def sources(self) -> Sources:
        return self.encoding.sources(self.labeled.num_tasks)

    @functools.cached_property
    def blank_row(self) -> Rows:
        """It shows which blocks of features there are."""
        return self.encoding.rows(np.zeros((1, self.encoding.width)), np.zeros(1, int))

    @functools.cached_property
    def rows(self) -> Rows:
        """The labeled rows, encoded once for all members."""
        numbers = np.arange(self.labeled.num_rows, dtype=np.int32)
        rows = self.encoding.rows(self.encoding.encode(self.labeled, numbers), self.labeled.index)
        return rows if rows.identity is None else dataclasses.replace(rows, identity=numbers)

    @property
    def categories_with_unlabeled_levels(self) -> Int[Array, " categories"]:
        """As positions among the inputs whose relevance is learnt."""
        return np.flatnonzero(
            [
                isinstance(encoder, OneHot) and not encoder.has_each_level(self.labeled.features)
                for view in self.prepared.features.views
                for encoder in view.encoders
                for _ in encoder.relevance
            ]
        )

    def loadings(self, like_labels: LabelRelatedness | None) -> Float[Array, "tasks factors"]:
        """Tasks are alike by their labels, or else by their rows."""
        if like_labels is None:
            return self.prepared.task_loadings
        return pad_to(like_labels.loadings, len(like_labels.loadings), MAX_FACTORS)

"""The labels that a model holds, and how they become the additive model's inputs. On the host."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import float_dtype, pad_to, padded_numbers, to_dense
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.inputs import Cells, Rows, Sources
from ssmtl_jax.adaptive.additive.prior.terms import check_terms
from ssmtl_jax.adaptive.inputs import budgets
from ssmtl_jax.adaptive.inputs.encoding import Encoding
from ssmtl_jax.adaptive.inputs.likelihoods import Coding
from ssmtl_jax.adaptive.inputs.lines import need_own_scales
from ssmtl_jax.adaptive.inputs.preparation import Prepared
from ssmtl_jax.adaptive.inputs.targets import Targets, output_codings, stacked_targets
from ssmtl_jax.columns.unused import Exposure
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.data.weights import as_counts
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.outputs import output_loadings
from ssmtl_jax.relations.rows import MAX_FACTORS

# One row in n lies past the end of n random labels. Chance gives k times as many once in exp(k).
_MANY_BEYOND = 10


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
    """Labels are numbered row by row. `targets` and `solver` are None until they can be learnt."""

    recipe: Recipe
    prepared: Prepared
    ledger: Ledger
    targets: Targets = None  # type: ignore[assignment]
    solver: additive.Solver = None  # type: ignore[assignment]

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

    @property
    def extrapolates(self) -> bool:
        """Whether many rows lie beyond the labeled ones, in time or along some column."""
        rows, labeled = self.prepared.sample.features, self.labeled.features
        if self.is_forecast or not isinstance(rows, np.ndarray):
            return self.is_forecast
        labeled = to_dense(labeled)
        ends = rows < np.fmin.reduce(labeled), rows > np.fmax.reduce(labeled)
        return any(np.any(beyond.mean(axis=0) * len(labeled) > _MANY_BEYOND) for beyond in ends)

    def codings(self) -> list[list[Coding]]:
        """For each output, the likelihoods that may suit it. The plainest comes first."""
        return output_codings(self.recipe, self.weighed, self.sources.num_tasks, self.extrapolates)

    def forward_folds(self, count: int) -> Positions:
        """Which of `count` stretches of a panel's last times each label is in, or -1."""
        assert self.times is not None
        distinct, position = np.unique(self.times[self.cells[0]], return_inverse=True)
        length = max(round(len(distinct) / (3 + 2 * count)), 1)
        return np.maximum((position - max(len(distinct) - count * length, 1)) // length, -1)

    @property
    def config(self) -> additive.Config:
        return self.recipe.config

    @property
    def is_learnable(self) -> bool:
        """Whether there is a label, and for classes two to tell apart."""
        labeled = self.labeled
        return labeled.num_rows > 0 and (labeled.classes is None or labeled.most_classes > 1)

    def ready_to_learn(self) -> "TrainingSet":
        """With the plainest likelihood that its recipe allows."""
        return self.with_targets(stacked_targets([own[0] for own in self.codings()], self.labeled))

    def with_targets(self, targets: Targets) -> "TrainingSet":
        solver = self.recipe.solver or budgets.choose_solver(
            self.labeled, self.rows, self.prepared.num_rows, targets.family, self.config, self.times
        )
        ready = dataclasses.replace(self, targets=targets, solver=solver)
        vars(ready).update(vars(self) | vars(ready))  # It keeps the rows that have been encoded.
        vars(ready).pop("_columns", None)
        return ready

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

    @functools.cached_property
    def _columns(self) -> list[Array]:
        """Each label's y, weight and offset."""
        offsets = self.targets.offsets(np.log(self.labeled.exposure_or_ones))
        grids = *self.targets.encode(self.weighed), offsets
        return [grid[tuple(self.cells)].astype(self.encoding.dtype) for grid in grids]

    def has_faded(self, numbers: np.ndarray) -> bool:
        """Whether one of these labels is so far from all others that it has lost weight."""
        given = self.weighed.weights_or_ones[self.cells[0, numbers]]
        return bool(np.any(self._columns[1][numbers] < 0.99 * given))

    def loadings(self, like_labels: LabelRelatedness | None) -> Float[Array, "tasks factors"]:
        """Tasks are alike by their labels, or else by their rows."""
        if like_labels is None:
            return self.prepared.task_loadings
        return pad_to(like_labels.loadings, len(like_labels.loadings), MAX_FACTORS)

    def labels(self, numbers: np.ndarray, like_labels: LabelRelatedness | None) -> additive.Labels:
        """The labels `numbers`. One numbered -1 repeats the last, with no weight."""
        y, weight, offset = (column[numbers] for column in self._columns)
        (row, output), loadings = self.cells[:, numbers], self.loadings(like_labels)

        def rows(numbers: np.ndarray) -> Rows:
            found = self.rows[numbers]
            return dataclasses.replace(found, loadings=loadings[found.task].astype(y.dtype))

        if not self.encoding.has_outputs:
            return additive.Labels(rows(row), y, weight * (numbers >= 0), offset)
        distinct, row = np.unique_inverse(row)
        cells = Cells(rows(padded_numbers(distinct)), row, output)
        return additive.Labels(cells, y, weight * (numbers >= 0), offset)

    def learning_labels(self) -> np.ndarray:
        """The numbers of those from which hyperparameters are learnt, padded."""
        return budgets.learning_labels(self.labeled, self.targets.family, self.config, self.times)

    @property
    def caution(self) -> float:
        """A few labels of a rare class let the scales run away, so their prior then tightens."""
        few, most = self.config.few_events, self.config.most_caution
        return float(np.clip((few / self.targets.events) ** 2, 1, most))

    def output_loadings(self, num_labels: int) -> Float[Array, "outputs rank"] | None:
        """A start for a label matrix's, of a rank that this many labels can bear."""
        if not self.encoding.has_outputs:
            return None
        each = num_labels // self.labeled.num_outputs
        rank = np.clip(each // self.config.labels_per_loading, 1, self.config.output_rank)
        if rank not in (known := self._loadings_by_rank):
            known[rank] = output_loadings(self.targets.as_ranks(self.labeled), int(rank))
        return known[rank]

    @functools.cached_property
    def _loadings_by_rank(self) -> dict[int, Any]:
        return {}

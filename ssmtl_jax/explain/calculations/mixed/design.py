"""The fixed and the random effects of any rows."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import pad_to, thinned
from ssmtl_jax._core.shapes import Array, Column, Positions
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.inputs import Rows
from ssmtl_jax.adaptive.additive.prior.covariance import SHARED
from ssmtl_jax.adaptive.additive.solvers.components import levels_of
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inspection.mixing import mixed
from ssmtl_jax.columns.base import BY_COLUMN
from ssmtl_jax.data.ledger import NONE
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.mixed.equations import Matrix, Prior

Features = Float[Array, "rows k"]

# The components after the noise. The groupings' follow them.
FLAT, LINES, SURFACE, CURVE = range(1, 5)

_INDUCING_ROWS, _MOST_FEATURES = 2 * pieces.TILE, 128
_MOST_CONFOUNDERS = 128  # features
_FLAT_VARIANCE, _LINES_VARIANCE, _GROUP_VARIANCE = 100.0, 10.0, 0.05  # in the family's unit
_LEVEL_SCALE = 2.5 / 2**0.5  # Two levels then differ by the 2.5 that is usual on a link's scale.
_MOST_LABELS = 32_768
_MOST_IN_BLOCKS, _MOST_DENSE = 20_000, 1000  # coefficients of the largest grouping, and the others


class Regressor(NamedTuple):
    """A column as a linear formula has it.

    Attributes:
        points: A number's knots, or a category's levels as they are coded.
        origin: Where a number's slopes in the groups turn.
    """

    feature: int
    points: Column
    has_levels: bool
    origin: float = 0.0
    spread: float = 1.0

    @property
    def level_step(self) -> float:
        """The coefficient that moves a level by one. Zero for a number of over two values."""
        if self.has_levels:
            return 1.0
        return 2**0.5 * self.spread / np.ptp(self.points) if len(self.points) == 2 else 0.0

    def lines(self, tasks: Tasks) -> Features:
        """For a category, its levels' centred indicators, whose differences are one apart."""
        values = tasks.column(self.feature).astype(float)[:, None]
        if self.has_levels:
            is_level = values == self.points
            return is_level - is_level.mean(axis=1, keepdims=True)
        # A slip would otherwise decide the slope.
        reach = self.points[[0, -1]] + np.ptp(self.points) * np.array([-1, 1])
        return np.nan_to_num((values.clip(*reach) - self.origin) / self.spread)

    def varying(self, tasks: Tasks) -> Features:
        """What each group has a coefficient of. One of them is a slope, or a difference."""
        lines = self.lines(tasks)
        if self.has_levels:
            return lines[:, :1] if len(self.points) == 2 else lines / np.sqrt(2)
        return lines

    def fixed(self, tasks: Tasks) -> Features:
        """With a flag for a blank, or for the levels that are not listed."""
        values = tasks.column(self.feature)
        is_other = ~np.isin(values, self.points) if self.has_levels else np.isnan(values)
        return np.c_[self.lines(tasks), is_other]

    def ramps(self, tasks: Tasks) -> Features:
        """Between its knots. With normal heights they make a random walk."""
        values, knots = (
            tasks.column(self.feature)[:, None],
            self.points[: 0 if self.has_levels else None],
        )
        ramps = ((values - knots[:-1]) / np.diff(knots)).clip(0, 1) - 0.5
        return np.nan_to_num(ramps) / np.sqrt(max(len(knots), 1))


class Effect(NamedTuple):
    """A random one: a grouping's level, or its slope along a `regressor`."""

    grouping: int  # a place in `levels_of`
    levels: Int[Array, " levels"]
    regressor: Regressor | None = None

    def values(self, tasks: Tasks) -> Features:
        return (
            np.ones((tasks.num_rows, 1))
            if self.regressor is None
            else self.regressor.varying(tasks)
        )


class Seen(NamedTuple):
    """Rows with all that does not depend on the question."""

    tasks: Tasks
    rows: Rows
    surface: Features

    def take(self, kept: Array) -> "Seen":
        return Seen(self.tasks.subset(kept), self.rows[kept], self.surface[kept])


def by_column(rows: Rows) -> Features:
    """The scores, and then the steps."""
    return np.hstack([rows.features[block] for block in BY_COLUMN])


class Background:
    """The leading eigenfunctions of the kernel that the model's tasks share."""

    def __init__(self, model: AdaptiveModel) -> None:
        self.training, self.covariance = model.training, model.processes[0][1].covariance
        inducing = thinned(model.labeled.order, _INDUCING_ROWS)
        rows = self.training.rows[inducing]
        self._inducing = self._for_kernel(rows, 0)
        values, vectors = np.linalg.eigh(self._gram(rows).astype(float))
        is_kept = values > max(1e-6 * values[-1], values[-_MOST_FEATURES:][0] - 1e-30, 1e-30)
        self._axes = vectors[:, is_kept] / np.sqrt(values[is_kept]) / float(self.covariance.unit)

    def encoded(self, tasks: Tasks) -> Rows:
        encoding = self.training.encoding
        return encoding.rows(encoding.encode(tasks, np.full(tasks.num_rows, NONE)), tasks.index)

    def see(self, tasks: Tasks, rows: Rows | None = None) -> Seen:
        rows = self.encoded(tasks) if rows is None else rows
        return Seen(tasks, rows, self._gram(rows) @ self._axes)

    @functools.cached_property
    def labeled(self) -> Seen:
        return self.see(self.training.labeled, self.training.rows)

    @functools.cached_property
    def relevance(self) -> Float[Array, " features"]:
        """Over all terms, that of the column behind each of `by_column`."""
        covariance, owners = self.covariance, self.covariance.sources.features
        shares = covariance.variances.sum(axis=1) * covariance.is_rule + 1e-30
        of_columns = shares @ covariance.column_weights / shares.sum()
        return of_columns[np.concatenate([owners[block] for block in BY_COLUMN])]

    def _gram(self, rows: Rows) -> Array:
        selected = self.covariance.under(SHARED) & self.covariance.is_rule[:, None]
        given = self.covariance, self._for_kernel(rows, 1), self._inducing, selected
        return np.asarray(pieces.selected_gram(*given))

    def _for_kernel(self, rows: Rows, code: int) -> Rows:
        """Large categories have random effects here, so no two rows share a level in the kernel."""
        loadings = np.zeros((len(rows.task), self.training.loadings(None).shape[1]))
        codes = np.full_like(rows.codes, code)
        return dataclasses.replace(
            rows, codes=codes, loadings=loadings.astype(self.covariance.dtype)
        )


@dataclasses.dataclass(frozen=True)
class Design:
    """Attributes:
    asked: The column whose effect is not shrunk, and then any that it may interact with.
    effects: The largest grouping's come last.
    lines: Takes `by_column` to the other columns' scores, and to what those columns predict of
        the asked one. These are hardly shrunk either, or the asked one would take up their effects.
    overlap: The surface's regression on the `FLAT` features. It is taken out, or the surface would
        widen a level's weak prior.
    """

    asked: tuple[Regressor, ...]
    effects: tuple[Effect, ...]
    lines: Float[Array, "features lines"]
    overlap: Float[Array, "flat surface"]

    def matrix(self, seen: Seen, is_own: Bool[Array, "#rows #groupings"] | bool = True) -> Matrix:
        """Rows have their levels' effects in the groupings where `is_own` says so."""
        levels, last = levels_of(seen.rows), self.effects[-1]
        is_own = np.broadcast_to(is_own, (seen.tasks.num_rows, len(levels)))
        dense, in_blocks = list(self._shared(seen).values()), []
        for effect in self.effects:
            level = levels[effect.grouping]
            place = np.searchsorted(effect.levels, level).clip(max=len(effect.levels) - 1)
            is_known = is_own[:, effect.grouping] & (effect.levels[place] == level)
            values = effect.values(seen.tasks) * is_known[:, None]
            if effect.grouping == last.grouping:
                in_blocks.append(values)
            else:
                spread = np.eye(len(effect.levels))[place, :, None] * values[:, None]
                dense.append(spread.reshape(len(place), -1))
        return Matrix(np.hstack(dense), np.hstack(in_blocks), place, len(last.levels))

    def prior(self, seen: Seen, unit: float, has_noise: bool) -> Prior:
        some, last = seen.take(np.arange(1)), self.effects[-1]
        dense = [np.full(own.shape[1], n) for n, own in self._shared(some).items()]
        in_blocks = []
        for number, effect in enumerate(self.effects, CURVE + 1):
            own = np.full(effect.values(some.tasks).shape[1], number)
            if effect.grouping == last.grouping:
                in_blocks.append(own)
            else:
                dense.append(np.tile(own, len(effect.levels)))
        component = np.concatenate([*dense, np.tile(np.concatenate(in_blocks), len(last.levels))])
        typical = [
            _FLAT_VARIANCE,
            _LINES_VARIANCE,
            1.0,
            *[_GROUP_VARIANCE] * (1 + len(self.effects)),
        ]
        is_learnt = np.isin(np.arange(1 + len(typical)), component) & (
            np.arange(1 + len(typical)) > LINES
        )
        # Where a level's labels are all of one class, or all zero, a flat prior would let its
        # effect run off. So it gets a weak one.
        steps = self._level_steps(some.tasks) * (not has_noise)
        weak = pad_to((steps * _LEVEL_SCALE / unit) ** 2 / _FLAT_VARIANCE, len(component))
        logs = np.log([1, *(unit**2 * np.array(typical))])
        return Prior(component, logs, np.r_[has_noise, is_learnt[1:]], weak)

    def _level_steps(self, tasks: Tasks) -> Float[Array, " flat"]:
        """For each `FLAT` coefficient, `Regressor.level_step`; for an interaction, the larger."""
        steps = [np.zeros(1)]
        for regressor in self.asked:
            own = np.full((regressor.fixed(tasks).shape[1], 1), regressor.level_step)
            steps += [np.maximum(own, earlier).ravel() for earlier in steps]
        return np.concatenate(steps)

    def _shared(self, seen: Seen) -> dict[int, Features]:
        flat = _flat(seen.tasks, self.asked)
        ramps = self.asked[0].ramps(seen.tasks) if self.asked else flat[:, :0]
        lines, surface = by_column(seen.rows) @ self.lines, seen.surface - flat @ self.overlap
        return {FLAT: flat, LINES: lines, SURFACE: surface, CURVE: ramps}


def _flat(tasks: Tasks, asked: Sequence[Regressor]) -> Features:
    """The intercept, the asked columns and their interaction."""
    parts = [np.ones((tasks.num_rows, 1))]
    for regressor in asked:
        fixed = regressor.fixed(tasks)[..., None]
        parts += [(own[:, None] * fixed).reshape(len(own), -1) for own in parts]
    return np.hstack(parts)


def make_design(
    background: Background, seen: Seen, asked: Sequence[Regressor], varying: Sequence[Regressor]
) -> tuple[Design, Positions]:
    """With slopes along the `varying` columns in each grouping, and the labels that it can take.

    Past its limits, it takes some of a grouping's levels. The answers hold, with wider intervals.
    """
    rng, kept = np.random.default_rng(0), seen.tasks.order
    kept = np.sort(thinned(kept, _MOST_LABELS))
    levels, num_groupings = levels_of(seen.rows), 1 + len(seen.rows.groups)
    is_fixed = [any(_are_one(level, seen.tasks, own) for own in asked) for level in levels]
    by_size = sorted(
        range(len(levels)), key=lambda n: (n == 0 or not is_fixed[n], len(np.unique(levels[n])))
    )
    chosen = []
    for grouping in (n for n in by_size if n == 0 or not is_fixed[n]):
        level = levels[grouping]
        slopes = [
            own
            for own in varying
            if grouping < num_groupings and varies_within(level, seen.tasks, own)
        ]
        width = 1 + sum(own.varying(seen.tasks.subset(kept[:1])).shape[1] for own in slopes)
        room = (
            _MOST_IN_BLOCKS if grouping == by_size[-1] else _MOST_DENSE // max(len(levels) - 1, 1)
        )
        some = rng.permutation(np.unique(level[kept]))[: max(room // width, 32)]
        kept = kept[np.isin(level[kept], some)]
        chosen += [(grouping, own) for own in (None, *slopes)]
    effects = tuple(Effect(n, np.unique(levels[n][kept]), own) for n, own in chosen)
    overlap = np.linalg.lstsq(_flat(seen.tasks, asked)[kept], seen.surface[kept], 1e-6)[0]
    return Design(tuple(asked), effects, _lines(background, seen, asked), overlap), kept


def _lines(
    background: Background, seen: Seen, asked: Sequence[Regressor]
) -> Float[Array, "features lines"]:
    from sklearn.linear_model import RidgeCV

    features, num_scores = by_column(seen.rows), seen.rows.features["scores"].shape[1]
    is_other = ~_moves_with(background, seen.tasks, asked) & (np.ptp(features, axis=0) > 0)
    scales = np.sqrt(background.relevance) * is_other
    scores = np.flatnonzero(scales[:num_scores])
    lines = (np.arange(len(scales))[:, None] == scores) * scales[scores]
    used = np.argsort(-scales, kind="stable")[: min(is_other.sum(), _MOST_CONFOUNDERS)]
    if not asked or not len(used) or len(features) < 2:
        return lines
    ridge = RidgeCV(np.logspace(-1, 5, 13), alpha_per_target=True)
    ridge.fit(features[:, used] * scales[used].astype(float), asked[0].lines(seen.tasks))
    expected = np.zeros((len(scales), len(np.atleast_2d(ridge.coef_))))
    expected[used] = np.atleast_2d(ridge.coef_).T * scales[used, None]
    return np.c_[lines, expected]


def varies_within(level: Positions, tasks: Tasks, regressor: Regressor) -> bool:
    """In three levels or more, so that their slopes can have a spread."""
    _, first, place, _ = np.unique_all(level)
    values = np.nan_to_num(tasks.column(regressor.feature))
    return len(np.unique(place[values != values[first[place]]])) > 2


def _are_one(level: Positions, tasks: Tasks, regressor: Regressor) -> bool:
    """Whether the column is that grouping itself, whose levels then have fixed effects."""
    values = np.unique_inverse(tasks.column(regressor.feature))[1]
    pairs = len(np.unique(np.c_[level, values], axis=0))
    return regressor.has_levels and pairs == len(np.unique(level)) == values.max() + 1 <= len(
        regressor.points
    )


def _moves_with(
    background: Background, tasks: Tasks, asked: Sequence[Regressor]
) -> Bool[Array, " features"]:
    """Which of `by_column` are those of the asked columns."""
    is_asked = np.isin(np.arange(tasks.features.shape[1]), [own.feature for own in asked])
    firsts = [np.unique(tasks.column(own.feature), return_index=True)[1] for own in asked]
    donors = np.concatenate([[0], *(thinned(own, 64) for own in firsts)])
    rows, takes = tasks.subset(0 * donors), np.tile([False, True], (len(donors), 1))
    features = mixed(rows.features, tasks.features[donors], takes, is_asked.astype(int))
    changed = by_column(background.encoded(dataclasses.replace(rows, features=features)))
    return np.ptp(changed, axis=0) > 1e-6

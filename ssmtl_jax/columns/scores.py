"""The features of numbers, whatever their units, skews and blanks."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from ssmtl_jax._core.arrays import einsum, is_sparse, is_traced, namespace, to_dense
from ssmtl_jax._core.devices import rowwise
from ssmtl_jax._core.shapes import Array, Column, Table
from ssmtl_jax._core.steps import soft_steps
from ssmtl_jax.columns.base import Blocks, Encoder, lies_beyond
from ssmtl_jax.data.codes import are_codes, usual_range
from ssmtl_jax.data.extremes import extreme_values

_KNOTS = 64
_MAX_STEPS = 15
_STEP_BUDGET = 600
_MOST_LINES = 128
_FURTHEST = 40  # deviations


class Scored(NamedTuple):
    """One column, as `Scores` has them all."""

    column: int
    knots: Float[Array, " knots"]
    scores: Float[Array, " knots"]
    thresholds: Float[Array, " steps"]
    step_means: Float[Array, " steps"]
    step_scale: float
    blank_share: float
    relevance: float
    usual: tuple[float, float] = (-np.inf, np.inf)
    line: tuple[float, float, float, float] | None = None


class Scores(Encoder):
    """For each number a score, half its z-score and half its normal score, and steps along it.

    The score is linear between the knots, and goes on straight beyond them. A blank gets the middle
    score, and a flag if the fit had blanks. All columns are in one encoder, since a loop over them
    would cost more than a few rows do.

    Attributes:
        knots: Rising values. The last repeats, so that all columns have as many.
        stepped: The number that each step is along.
        flagged: The numbers that have a flag for blanks.
        usual: The bounds beyond which a code such as -999 is a blank.
        lined: The numbers that are also seen on their own scale, in the block "values".
        lines: Their means and deviations, and the bounds beyond which a value is taken for a slip.
    """

    columns: Int[Array, " numbers"]
    knots: Float[Array, "numbers knots"]
    knot_scores: Float[Array, "numbers knots"]
    typical_relevance: Float[Array, " numbers"]
    stepped: Int[Array, " steps"]
    thresholds: Float[Array, " steps"]
    steepness: Float[Array, " steps"]
    step_means: Float[Array, " steps"]
    step_scales: Float[Array, " steps"]
    flagged: Int[Array, " flags"]
    blank_shares: Float[Array, " flags"]
    usual: Float[Array, "2 numbers"]
    lined: Int[Array, " lines"]
    lines: Float[Array, "4 lines"]

    @classmethod
    def of(cls, numbers: Sequence[Scored]) -> "Scores":
        columns, knots, scores, thresholds, means, scales, blank_shares, relevance, usual, lines = (
            zip(*numbers, strict=True)
        )
        counts, flagged = np.array([*map(len, thresholds)]), np.flatnonzero(blank_shares)
        lined = np.flatnonzero([line is not None and len(lines) <= _MOST_LINES for line in lines])
        padded_knots, padded_scores = (
            np.array([np.pad(row, (0, _KNOTS - len(row)), "edge") for row in rows])
            for rows in (knots, scores)
        )
        return cls(
            columns=np.array(columns),
            knots=padded_knots,
            knot_scores=padded_scores,
            typical_relevance=np.array(relevance),
            stepped=np.repeat(np.arange(len(counts)), counts),
            thresholds=np.concatenate(thresholds),
            steepness=np.repeat(counts / 2, counts),
            step_means=np.concatenate(means),
            step_scales=np.repeat(scales, counts),
            flagged=flagged,
            blank_shares=np.array(blank_shares)[flagged],
            usual=np.transpose(usual),
            lined=lined,
            lines=np.reshape([lines[number] for number in lined], (-1, 4)).T,
        )

    @property
    def slots(self) -> Int[Array, " slots"]:
        return self.columns

    @property
    def relevance(self) -> Float[Array, " inputs"]:
        return self.typical_relevance

    @property
    def num_values(self) -> Int[Array, " numbers"]:
        """How many distinct values each column has, up to the number of knots."""
        return 1 + np.count_nonzero(np.diff(self.knots), axis=1)

    def encode(self, table: Table) -> Float[Array, "rows encoded"]:
        values = super().encode(table)
        values[are_codes(values, *self.usual)] = np.nan
        return values

    def inputs(self, block: str, width: int) -> Int[Array, " width"]:
        if block == "values":
            return self.lined
        return np.r_[
            self.stepped if block == "steps" else np.arange(len(self.columns)), self.flagged
        ]

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        xp, low, high = namespace(values), self.knots[:, 0], self.knots[:, -1]
        is_blank, lines = xp.isnan(values), self._lines(values[:, self.lined])
        values = xp.where(is_blank, low, values)
        beyond = (values - values.clip(low, high)) / xp.where(high > low, high - low, np.inf)
        straight = (beyond * xp.ptp(self.knot_scores, axis=1)).clip(-_FURTHEST, _FURTHEST)
        # A slip, or a value in a column that has no line, soon stops pulling.
        beyond = xp.where(self._is_on_line(values), straight, xp.arcsinh(4 * beyond).clip(-3, 3))
        scores = beyond + _interpolated(values, self.knots, self.knot_scores)
        scores = xp.where(is_blank, 0, scores)
        shapes = self.thresholds, self.steepness, self.step_means, self.step_scales
        steps = _standardized_steps(scores, self.stepped, *shapes)
        flags = 1.5 * (is_blank[:, self.flagged] - self.blank_shares)
        return {"scores": xp.hstack([scores, flags]), "steps": xp.hstack([steps, flags])} | lines

    def _is_on_line(self, values: Float[Array, "rows numbers"]) -> Bool[Array, "rows numbers"]:
        xp = namespace(values)
        is_own = xp.arange(values.shape[1])[:, None] == self.lined
        low = xp.min(xp.where(is_own, self.lines[2], np.inf), axis=1, initial=np.inf)
        high = xp.max(xp.where(is_own, self.lines[3], -np.inf), axis=1, initial=-np.inf)
        return (values >= low) & (values <= high)

    def _lines(self, values: Float[Array, "rows lines"]) -> Blocks:
        xp, (mean, deviation, low, high) = namespace(values), self.lines
        standardized = (
            xp.where((values >= low) & (values <= high), values, mean) - mean
        ) / deviation
        return {"values": standardized.clip(-_FURTHEST, _FURTHEST)} if len(self.lined) else {}

    def covers(self, table: Table) -> bool:
        values = self.encode(table)
        has_new_blanks = np.isnan(np.delete(values, self.flagged, axis=1)).any()
        return not (has_new_blanks or lies_beyond(values, self.knots[:, 0], self.knots[:, -1]))


def _interpolated(
    values: Float[Array, "rows numbers"],
    knots: Float[Array, "numbers knots"],
    scores: Float[Array, "numbers knots"],
) -> Float[Array, "rows numbers"]:
    if not is_traced(values):
        return np.column_stack(list(map(np.interp, values.T, knots, scores)))
    # As a sum of ramps, the gradient at a knot is the mean of the slopes on its two sides. That
    # matters, since the knots are values of the fitted rows.
    gaps = jnp.diff(knots)
    slopes = jnp.diff(scores) / jnp.where(gaps > 0, gaps, np.inf)
    ramps = values[:, :, None].clip(knots[:, :-1], knots[:, 1:]) - knots[:, :-1]
    # As a product and a sum, jaxlib 0.10.2 gets this wrong under a plain `jit` (jax#39103).
    return scores[:, 0] + einsum("nk,rnk->rn", slopes, ramps)


@rowwise
def _standardized_steps(
    scores: Float[Array, "rows numbers"],
    number: Int[Array, " steps"],
    thresholds: Float[Array, " steps"],
    steepness: Float[Array, " steps"],
    means: Float[Array, " steps"],
    scales: Float[Array, " steps"],
) -> Float[Array, "rows steps"]:
    return (namespace(scores).tanh((scores[:, number] - thresholds) * steepness) - means) / scales


def fit_scores(
    sample: Table, columns: np.ndarray, relevance: np.ndarray, by_rank: bool = True
) -> Scores | None:
    """For those of the `columns` that vary, if any do.

    Ranks stretch a column's ends, which would bend a forecast. Without them the score is straight.
    """
    sample = sample.tocsc() if is_sparse(sample) else sample
    num_steps = int(np.clip(_STEP_BUDGET // max(relevance.sum(), 1), 1, _MAX_STEPS))
    numbers = [
        _fit_number(
            column,
            to_dense(sample[:, [column]])[:, 0],
            max(int(num_steps * share), 1),
            share,
            by_rank,
        )
        for column, share in zip(columns.tolist(), relevance.tolist(), strict=True)
    ]
    varying = [number for number in numbers if number is not None]
    return Scores.of(varying) if varying else None


def _fit_number(
    column: int, values: Column, num_steps: int, relevance: float, by_rank: bool
) -> Scored | None:
    from scipy.special import ndtri

    bounds = usual_range(values)
    present = np.sort(values[~(np.isnan(values) | are_codes(values, *bounds))]).astype(np.float64)
    blank_share = 1 - len(present) / len(values)
    if not len(present) or (present[0] == present[-1] and not blank_share):
        return None
    # A mistyped value would squeeze all other values together.
    usual = present[~np.isin(present, extreme_values(present))]
    knots = np.unique(np.quantile(usual, np.linspace(0, 1, _KNOTS), method="nearest"))
    ranks = (np.searchsorted(usual, knots) + np.searchsorted(usual, knots, "right")) / 2
    scores = ndtri(ranks / len(usual)) + 4 * np.arcsinh(
        (knots - usual.mean()) / (4 * usual.std() or 1)
    )
    scores = scores if by_rank else knots - knots[0]
    unscaled = np.interp(usual, knots, scores)
    # One deviation would blow up a flag that is seldom set, so the range has a say too.
    scores = (scores - unscaled.mean()) / (max(unscaled.std(), np.ptp(scores) / 6) or 1)
    count = min(num_steps, len(knots) - 1)
    thresholds = np.linspace(max(scores[0], -2.5), min(scores[-1], 2.5), count + 2)[1:-1]
    steps = soft_steps(np.interp(usual, knots, scores), thresholds)
    scale = np.sqrt(max(steps.var(axis=0).sum(), 0.1 * count)) or 1.0
    means = steps.mean(axis=0)
    line = _fit_line(present) if len(knots) > 2 else None
    return Scored(
        column, knots, scores, thresholds, means, scale, blank_share, relevance, bounds, line
    )


def _fit_line(values: Column) -> tuple[float, float, float, float]:
    """From sorted values. Those beyond a gap far wider than all below it are taken for slips."""
    middle, bounds = len(values) // 2, []
    for side in (-values[middle::-1], values[middle:]):
        others = side[:-1] - side[0] + (values[-1 - len(values) // 10] - values[len(values) // 10])
        is_gap = (np.diff(side) > 2 * others) & (np.arange(len(side) - 1) > 0.9 * len(side) - 2)
        is_gap &= others > 0
        bounds.append(side[is_gap.argmax() :][:2].mean() if is_gap.any() else np.inf)
    kept = values[(values >= -bounds[0]) & (values <= bounds[1])]
    return kept.mean(), kept.std() or 1.0, -bounds[0], bounds[1]

"""Paired comparisons of two methods' scores on the same draws."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from experiments.compare.suite import Metric, Suite
from experiments.intervals import Interval, mean_interval


class Gap(NamedTuple):
    """Ours less the other's, or for a score with units the log of ours over the other's."""

    metric: Metric
    interval: Interval

    @property
    def gain(self) -> float:
        return -self.interval.mean if self.metric.is_loss else self.interval.mean

    @property
    def verdict(self) -> str:
        """Empty if the gap may be noise, or is too small to show."""
        mean, low, high = self.interval
        if not (low > 0 or high < 0) or round(mean, 3) == 0:
            return ""
        return "better" if self.gain > 0 else "WORSE"

    @property
    def size(self) -> str:
        return self._written(self.interval.mean)

    def __str__(self) -> str:
        _, low, high = self.interval
        ends = "" if np.isnan(low) else f" [{self._written(low)}, {self._written(high)}]"
        return self.size + ends

    def _written(self, value: float) -> str:
        return f"×{np.exp(value):.3f}" if self.metric.has_units else f"{value:+z.3f}"


def paired(metric: Metric, ours: pd.Series, other: pd.Series) -> Gap:
    """On the draws that both have."""
    both = pd.concat([ours, other], axis=1).dropna().to_numpy()
    if not metric.has_units:
        return Gap(metric, mean_interval(both[:, 0] - both[:, 1]))
    # The ratio of the means, as a mean of logarithms would hide one very bad draw.
    means = both.mean(axis=0)
    return Gap(metric, mean_interval((np.log(means) + both / means) @ [1, -1]))


def overall(gaps: Sequence[Gap]) -> Gap:
    """The mean over cases, with an interval from how much they differ."""
    return Gap(gaps[0].metric, mean_interval([gap.interval.mean for gap in gaps]))


def by_method(scores: pd.DataFrame, figure: str) -> pd.DataFrame:
    """One case's draws by methods."""
    return scores.pivot(index="problem", columns="method", values=figure)


def best_rival(suite: Suite, draws: pd.DataFrame) -> str | None:
    """By its mean on these same draws, which favours it. It must have answered in all of them."""
    means = draws.filter(suite.rivals).mean(skipna=False).dropna()
    if means.empty:
        return None
    return str(means.idxmin() if suite.metric.is_loss else means.idxmax())

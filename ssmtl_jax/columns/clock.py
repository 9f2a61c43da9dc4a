"""The features of time: where a row lies in the span, and in each season that the span can show."""

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import namespace, static
from ssmtl_jax._core.shapes import Array, Column, Scalar
from ssmtl_jax.columns.base import Blocks, Encoder
from ssmtl_jax.data.extremes import extreme_values

_FEWEST_TIMES = 3
_FEWEST_CYCLES = 1.3
_FEWEST_PHASES = 2.5
_FURTHEST = 10  # spans from the fitted times


class Clock(Encoder):
    """Gives the block "time j" for its column j, and "time j: week" and the like for its seasons.

    Each block's first feature is one, or zero for a blank. The others are as the kernels of
    `adaptive.additive.temporal` take them.

    Attributes:
        step: A short gap between two times.
        seasons: Each one's name and period.
        usual: Beyond these bounds a time is taken for a slip, and so for a blank.
    """

    column: int = static()
    start: Scalar
    span: Scalar
    step: Scalar
    usual: Float[Array, " 2"]
    seasons: tuple[tuple[str, float], ...] = static()

    @property
    def slots(self) -> Int[Array, " slots"]:
        return np.array([self.column])

    @property
    def relevance(self) -> Float[Array, " inputs"]:
        return np.zeros(0)

    def __call__(self, values: Float[Array, "rows encoded"]) -> Blocks:
        xp, name = namespace(values), f"time {self.column}"
        is_present = (values >= self.usual[0]) & (values <= self.usual[1])
        since = xp.where(is_present, values, self.start) - self.start
        since = since.clip(-_FURTHEST * self.span, (1 + _FURTHEST) * self.span)
        blocks = {name: xp.hstack([is_present, since / self.span, since / self.step])}
        for season, period in self.seasons:
            angle = 2 * np.pi * (since % period) / period
            turns = [xp.cos(angle), xp.sin(angle), since / period]
            blocks[f"{name}: {season}"] = xp.hstack([is_present, *turns])
        return blocks


def fit_clock(column: int, values: Column, periods: dict[str, float]) -> Clock | None:
    """For the seasons among `periods` that these times can show. None if they are too few."""
    times = np.unique(values[~np.isnan(values)])
    slips = extreme_values(times) if len(times) else times
    times = times[~np.isin(times, slips)]
    if len(times) < _FEWEST_TIMES:
        return None
    span, step = times[-1] - times[0], np.quantile(np.diff(times), 0.1, method="lower")
    low = (times[0] + slips[slips < times[0]].max(initial=-np.inf)) / 2
    high = (times[-1] + slips[slips > times[-1]].min(initial=np.inf)) / 2
    seasons = tuple(
        (name, period)
        for name, period in periods.items()
        if _FEWEST_PHASES * step <= period <= span / _FEWEST_CYCLES
    )
    return Clock(column, times[0], span, step, np.array([low, high]), seasons)

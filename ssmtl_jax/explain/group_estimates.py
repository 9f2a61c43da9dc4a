"""The table that `group_means` gives, which keeps its draws so that groups can be compared."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax._display.table import Table
from ssmtl_jax.data.settings import read_tails

Draws = Float[Array, "groups count"]


class GroupEstimates(Table):
    """A `Table` with a row for each group.

    Attributes:
        draws: (groups, count), joint, for any other comparison.
    """

    def __init__(
        self, columns: Mapping[str, Any], title: str, unit: str, draws: Draws, level: float
    ) -> None:
        super().__init__(columns, title, unit, "caterpillar")
        self.draws, self._level = draws, level

    def take(self, rows: Any) -> "GroupEstimates":
        """The groups that positions, a slice or a mask select. Their ranks stay those among all."""
        columns = super().take(rows)
        return GroupEstimates(columns, self.title, self.unit, self.draws[rows], self._level)

    def difference(self, first: Any, second: Any) -> Table:
        """How far the group `first` lies above `second`. A tuple names a group of several columns.

        Returns:
            An `estimate`, `low` and `high`, and the `probability` that it is above zero.
        """
        gaps = self.draws[[self._find(first)]] - self.draws[[self._find(second)]]
        columns = {
            "groups": [" less ".join(map(_written, (first, second)))],
            **summarized(gaps, self._level),
        }
        columns["probability"] = np.mean(gaps > 0, axis=1)
        return Table(columns, "The difference between two groups", self.unit)

    def _find(self, group: Any) -> int:
        keys = list(self.values())[: list(self).index("rows")]
        parts = group if isinstance(group, tuple) else (group,)
        if len(parts) == len(keys):
            matches = np.all([*map(_equals, keys, parts)], axis=0)
            if matches.any():
                return int(matches.argmax())
        some = [
            own[0] if len(keys) == 1 else own
            for own in zip(*(k[:5].tolist() for k in keys), strict=True)
        ]
        raise ValueError(f"There is no group {group!r}. The groups include {some}.")


def _written(group: Any) -> str:
    return ", ".join(map(str, group)) if isinstance(group, tuple) else str(group)


def _equals(names: Column, name: Any) -> Column:
    return names == (np.datetime64(name) if names.dtype.kind == "M" else name)


def summarized(draws: Draws, level: float) -> dict[str, Column]:
    low, high = np.quantile(draws, read_tails(level), axis=1)
    # A group that is known has one value, which averaging would round.
    estimate = draws.mean(axis=1).clip(draws.min(axis=1), draws.max(axis=1))
    return {"estimate": estimate, "low": low, "high": high}


def ranks(draws: Draws, level: float) -> dict[str, Column]:
    """The highest group is first. Groups that tie may have any of their ranks."""
    from scipy.stats import rankdata

    (low, high), rank = read_tails(level), rankdata(-draws.mean(axis=1), "min")
    best = np.quantile(rankdata(-draws, "min", axis=0), low, axis=1, method="lower")
    worst = np.quantile(rankdata(-draws, "max", axis=0), high, axis=1, method="higher")
    found = {"rank": rank, "rank_low": np.minimum(best, rank), "rank_high": np.maximum(worst, rank)}
    return {name: values.astype(int) for name, values in found.items()}

"""Which of a model's coefficients have a name and a unit in the user's table. On the host."""

from typing import Any

import numpy as np

from ssmtl_jax.columns.base import Cells
from ssmtl_jax.columns.category import one_hot_spread
from ssmtl_jax.columns.table import ColumnKinds
from ssmtl_jax.data import tables
from ssmtl_jax.notam2.inputs.views import ViewScaler


def coefficient_names(
    scaler: ViewScaler, kinds: ColumnKinds, X: Any
) -> list[tuple[int, int, Any, float]]:
    """Each coefficient's position, view and name, and how many of its column's units it spans.

    Counts of words are left out. Their rows are scaled to one length, so they have no unit.
    """
    table, header = tables.checked_table(X)
    places, features = (
        np.delete(np.arange(kinds.width), kinds.apart).tolist(),
        kinds.among_features(),
    )
    columns = [header[place] if header else place for place in places]

    def of_number(feature: int) -> Any:
        owner = features.owners[feature]
        entry = np.searchsorted(features.features_of(owner), feature)
        return columns[owner] if features[owner].width == 1 else f"{columns[owner]}[{entry}]"

    def of_levels(column: int, codes: np.ndarray) -> list[str]:
        texts = Cells(tables.column_at(table, places[column]), repr(columns[column])).distinct[0]
        spelt = dict(zip(features[column].codes(texts), texts, strict=True))  # type: ignore[attr-defined]
        return [f"{columns[column]}={spelt[code] or '(blank)'}" for code in codes]

    found, start, scales = [], 0, np.concatenate(scaler.scales)
    for view, (numbers, categories) in enumerate(
        zip(scaler.columns, scaler.categories, strict=True)
    ):
        kept = scaler.measurements[view] if scaler.is_text[view] else range(scaler.widths[view])
        levels = [
            (name, float(one_hot_spread(own.shares)))
            for own in (categories.levels if categories else ())
            for name in of_levels(own.column, own.levels)
        ]
        first_level = scaler.widths[view] - len(levels)
        for position in map(int, kept):
            if position < len(numbers):
                name, spread = of_number(numbers[position]), 1.0
            elif position >= first_level:
                name, spread = levels[position - first_level]
            else:
                continue
            found.append((start + position, view, name, spread * float(scales[start + position])))
        start += scaler.widths[view]
    return found

"""Numbers that stand for no value, such as -999."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ssmtl_jax._core.arrays import is_sparse
from ssmtl_jax._core.shapes import Array, Column, Table

_NINES = [10.0**digits - 1 for digits in range(3, 11)] + [999.9, 999.99, 9999.9, 9999.99]
_CODES = np.array([-9, -99, -99.9, -99.99, -888, -998, -9998, *_NINES, *np.negative(_NINES)])
_CODES = np.r_[_CODES, _CODES.astype(np.float32)]
_FEWEST_OTHERS = 10


def usual_range(values: Column) -> tuple[float, float]:
    """Beyond these bounds, a value such as -999 is too far from all others to be one of them."""
    others = values[~np.isnan(values) & ~np.isin(values, _CODES)]
    if len(others) < _FEWEST_OTHERS:
        return -np.inf, np.inf
    low, high = others.min(), others.max()
    reach = 2 * (high - low)
    # Among many values that are never negative, any negative code stands out.
    return max(low - reach, -5) if low >= 0 else low - reach, max(high + reach, 1.5 * high)


def are_codes(values: Float[Array, "*shape"], low: Any, high: Any) -> Bool[Array, "*shape"]:
    is_code = (values < low) | (values > high)
    is_code[is_code] = np.isin(values[is_code], _CODES)
    return is_code


def codes_among(values: Column) -> Bool[Array, " rows"]:
    return are_codes(values, *usual_range(values))


def is_code_for_no_target(values: Column) -> Bool[Array, " rows"]:
    """`codes_among`, and a -1 that stands apart from targets which are otherwise never negative."""
    if not len(values):
        return values > 0
    is_minus_one, others = values == -1, values[values != -1]
    if is_minus_one.mean() > 0.2 and len(np.unique(others)) > 2 and (others % 1).all():
        return is_minus_one  # No other value is whole, and none would recur so often.
    if is_minus_one.any() and len(others) >= _FEWEST_OTHERS and others.min() >= 0:
        # In whole or half steps, -1 may simply be the lowest value.
        runs_on = not (2 * others % 1).any() and is_minus_one.sum() <= 2 * np.sum(others == 0)
        if len(np.unique(others)) > 2 and not runs_on:
            return is_minus_one
    return codes_among(values)


def usual_ranges(x: Table, columns: Sequence[int]) -> Float[Array, "2 columns"]:
    """`usual_range` of these columns, and no bounds for the others, or for a sparse table."""
    bounds = np.tile([[-np.inf], [np.inf]], 1 if is_sparse(x) else x.shape[1])
    for column in () if is_sparse(x) else columns:
        bounds[:, column] = usual_range(x[:, column])
    return bounds


def without_codes(x: Table, bounds: Float[Array, "2 _"]) -> Table:
    """With NaN in their place."""
    return x if is_sparse(x) else np.where(are_codes(x, *bounds), np.nan, x)


def refuse_codes(x: Table, names: Sequence[Any] | None, bounds: Any = None) -> None:
    """For a model that takes no blanks. `bounds` (2, columns) are a fit's, or else those of `x`."""
    if is_sparse(x):
        return  # Its rare, large values are the signal.
    for column in np.flatnonzero(np.isin(x, _CODES).any(axis=0)).tolist():
        values = x[:, column]
        usual = usual_range(values) if bounds is None else bounds[:, column]
        if (is_code := are_codes(values, *usual)).any():
            raise ValueError(
                f"Column {names[column] if names else column!r} holds {values[is_code][0]:g} in "
                f"row {is_code.argmax()}, far from its other values, so it seems to be a code for "
                "no value. Fill those cells in, or use the adaptive model, which takes them as "
                "blanks."
            )

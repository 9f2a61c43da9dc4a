"""Checks of the settings that users choose."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1, most: float = np.inf) -> None:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= most:
        allowed = f"of at least {least}" if most == np.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {allowed}, not {value!r}.")


def check_positive(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value)
    is_positive = array.dtype.kind in "iuf" and (np.isfinite(array) & (array > 0)).all()
    if not is_positive or array.shape not in ((), *shapes):
        forms = "".join(f", or an array of them with shape {shape}" for shape in shapes)
        raise ValueError(f"{name} must be a positive number{forms}, not {value!r}.")
    return array.astype(np.float64)


def read_tails(level: float) -> tuple[float, float]:
    """The probabilities below the two ends of a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def read_selection(chosen: Any, name: str, num_rows: int, num_outputs: int) -> np.ndarray:
    """A mask (rows, outputs), from None, a mask, row positions, or pairs of a row and an output."""
    mask = np.zeros((num_rows, num_outputs), bool)
    values = np.atleast_1d([] if chosen is None else [*chosen] if type(chosen) is set else chosen)
    if values.dtype == bool and values.shape in ((num_rows,), mask.shape):
        return mask | values.reshape(num_rows, -1)
    if not values.size:
        return mask
    is_pairs = values.shape[1:] == (2,) and num_outputs > 1
    are_positions = values.dtype.kind in "iu" and (values.ndim == 1 or is_pairs)
    if are_positions and ((values >= 0) & (values < (mask.shape if is_pairs else num_rows))).all():
        mask[tuple(values.T) if is_pairs else values] = True
        return mask
    raise ValueError(
        f"{name} must be positions in X, from 0 to {num_rows - 1}, or a mask with one entry for "
        "each row. For pandas labels, pass X.index.isin(labels)."
    )

"""Checks of the settings that users choose."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_positive(name: str, value: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value)
    is_positive = array.dtype.kind in "iuf" and (np.isfinite(array) & (array > 0)).all()
    if not is_positive or array.shape not in ((), *shapes):
        forms = "".join(f", or an array of them with shape {shape}" for shape in shapes)
        raise ValueError(f"{name} must be a positive number{forms}, not {value!r}.")
    return array.astype(np.float64)

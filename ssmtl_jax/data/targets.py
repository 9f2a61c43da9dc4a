"""Reads classes and real-valued targets, and refuses values that could be read two ways."""

from typing import Any

import numpy as np
from jaxtyping import Shaped

from ssmtl_jax import limits
from ssmtl_jax._core.shapes import (
    Array,
    Column,
    Mask,
    Positions,
)
from ssmtl_jax._core.warnings import warn
from ssmtl_jax.data.columns import (
    as_column,
    check_exact,
    check_spelling,
    missing_entries,
    with_one_type,
)

UNLABELED = -1
"""The class index of a row that has no label."""

_MISSING_WORDS = {"", "nan", "-1", "-1.0", "na", "n/a", "#n/a", "<na>", "null", "?", "-"}
# These are sometimes real classes, so they get a warning and not a refusal.
_DOUBTFUL = {"None", "unlabeled", "unlabelled", "unknown", "missing", 255}
_DOUBTFUL |= {sign * code for sign in (1, -1) for code in (99, 999, 9999)} | {-9}


def read_classes(
    column: Column, labeled: Mask, unlabeled: Any
) -> tuple[Shaped[Array, " classes"], Positions]:
    """The sorted classes, and each row's class index or `UNLABELED`."""
    labeled = labeled & ~marked_entries(column, unlabeled)
    values = with_one_type(column[labeled], "y")
    classes, codes = np.unique(values, return_inverse=True)
    if classes.dtype.kind == "f":
        fractional = ~np.isfinite(values) | (values != np.round(values))
        if fractional.any():
            raise ValueError(
                f"Unknown label type: y is continuous or infinite ({values[fractional][0]} in row "
                f"{np.flatnonzero(labeled)[fractional][0]}). Give classes, or use a regressor."
            )
        check_exact(classes, "classes")
    limits.check_count(
        len(classes), limits.MAX_CLASSES, "classes", "Check that y is not a row id or a quantity."
    )
    check_markers(classes.tolist(), unlabeled)
    check_spelling(classes, "classes")
    labels = np.full(len(column), UNLABELED, np.int32)
    labels[labeled] = codes
    return classes, labels


def read_targets(column: Column, labeled: Mask, unlabeled: Any) -> Column:
    """Real-valued targets, NaN where there is none."""
    labeled = labeled & ~marked_entries(column, unlabeled)
    values = with_one_type(column[labeled], "y")
    if values.dtype.kind not in "biuf":
        # One stray entry makes pandas read a whole column as text, so point at that entry.
        stray = next((v for v in values.tolist() if _as_number(v) is None), values.item(0))
        raise ValueError(f"y holds text, such as {stray!r}, but regression needs numbers.")
    targets = np.full(len(column), np.nan)
    targets[labeled] = values
    if np.isinf(targets).any():
        raise ValueError(
            f"y is infinity in row {np.isinf(targets).argmax()}. Mark unlabeled rows with NaN."
        )
    others = values[values != -1]
    is_common = 0 < len(others) < 0.8 * len(values) and len(np.unique(others)) > 2
    if is_auto(unlabeled) and is_common and (others.min() >= 0 or (others % 1).all()):
        warn(
            f"{len(values) - len(others):,} of the {len(values):,} targets are exactly -1. Pass "
            "unlabeled=-1 if it marks unlabeled rows, or unlabeled=None if it is a value."
        )
    return targets


def class_ranks(
    ordered: Any, declared: list[Any] | None, classes: Shaped[Array, " classes"]
) -> tuple[int, ...] | None:
    """Each class's place in the order that the setting `ordered` or the labels' type gives."""
    if ordered is None:
        ordered = declared or False
    if isinstance(ordered, bool | np.bool_):
        return tuple(range(len(classes))) if ordered else None
    order = as_column(ordered, "ordered").tolist() if np.ndim(ordered) == 1 else []
    if strangers := [name for name in classes.tolist() if order.count(name) != 1]:
        raise ValueError(
            f"ordered must be True, or list each class once, in order. The class {strangers[0]!r} "
            f"is not once in {ordered!r}."
        )
    return tuple(np.argsort(np.argsort([order.index(name) for name in classes.tolist()])).tolist())


def declared_order(y: Any) -> list[Any]:
    """The categories of an ordered categorical, spelt as its classes are; or none."""
    import narwhals.stable.v2 as nw

    series, order = nw.from_native(y, series_only=True, pass_through=True), []
    if getattr(getattr(y, "dtype", None), "ordered", False):
        order = y.dtype.categories.tolist()  # pandas, whose bare Categorical is no series
    elif isinstance(series, nw.Series) and nw.is_ordered_categorical(series):
        order = series.cat.get_categories().to_list()
    return [name if isinstance(name, str | int | float) else str(name) for name in order]


def check_counts(targets: Shaped[Array, "rows ..."]) -> None:
    if (is_bad := (targets < 0) | (targets % 1 > 0)).any():
        raise ValueError(
            f"y is {targets[is_bad][0]:g} in row {np.argwhere(is_bad)[0, 0]}, but counts are "
            "whole numbers of zero or more. For rates, give the counts and an exposure_column. If "
            "this value marks unlabeled rows, pass it as unlabeled=."
        )


def recode(
    labels: Positions, classes: np.ndarray, fitted: np.ndarray, unknown: int | None = None
) -> Positions:
    """`labels`, which are positions in `classes`, as positions in the `fitted` classes.

    Another class gets the position `unknown`, if that is given and not all classes are others.
    """
    position = {name: place for place, name in enumerate(fitted.tolist())}
    strangers = [name for name in classes.tolist() if name not in position]
    if strangers and (unknown is None or len(strangers) == len(classes)):
        raise ValueError(
            f"y holds the class {strangers[0]!r}, but the fit had {fitted.tolist()}. "
            "Code the classes as in the fit, or fit again."
        )
    known = [position.get(name, unknown) for name in classes.tolist()]
    return np.array([*known, UNLABELED], np.int32)[labels]


def joined_classes(fitted: np.ndarray, given: np.ndarray, unlabeled: Any) -> np.ndarray:
    """The `fitted` classes and any that are new among the `given` ones, sorted."""
    known = set(fitted.tolist())
    new = given[[name not in known for name in given.tolist()]] if len(given) else given
    if not len(new) or not len(fitted):
        return given if len(new) else fitted
    found = f"y holds the class {new.item(0)!r}, but the fit had {fitted.tolist()[:20]}."
    kinds = {new.dtype.kind, fitted.dtype.kind}
    if len(kinds) > 1 and not kinds <= set("iuf"):
        raise ValueError(f"{found} Code the classes as in the fit, or fit again.")
    classes = np.union1d(fitted, new)
    limits.check_count(len(classes), limits.MAX_CLASSES, "classes", "Check that y is no quantity.")
    check_markers(classes.tolist(), unlabeled)
    check_spelling(classes, "classes")
    if len(fitted) > 1:
        warn(f"{found} It is added as a new class. If it is an old one miscoded, fit again.")
    return classes


def labeled_entries(column: Column, unlabeled: Any) -> Mask:
    """Which entries have a label, where they may be classes or real values."""
    labeled = ~marked_entries(column, unlabeled)
    values = np.unique(with_one_type(column[labeled], "y"))
    is_real = values.dtype.kind in "if" and ((values % 1).any() or (values < -1).any())
    if not is_real:
        check_markers(values.tolist(), unlabeled)
    return labeled


def marked_entries(column: Column, unlabeled: Any) -> Mask:
    """Which entries are missing, or one of the user's markers as a number or as text."""
    marked = missing_entries(column)
    if unlabeled is None or is_auto(unlabeled):
        return marked
    is_several = isinstance(unlabeled, list | tuple | set | frozenset) or np.ndim(unlabeled)
    markers = list(unlabeled) if is_several else [unlabeled]
    numbers = [number for number in map(_as_number, markers) if number is not None]
    if column.dtype.kind == "f":
        # In the column's own precision, since float32's -999.9 is not float64's.
        return marked | np.isin(column, np.array(numbers).astype(column.dtype))
    entries = column[~marked].tolist()
    spellings = {*map(_as_text, markers)}, {*map(repr, numbers)}
    found = {
        entry
        for entry in set(entries)
        if _as_text(entry) in spellings[0] or repr(_as_number(entry)) in spellings[1]
    }
    marked[~marked] = [entry in found for entry in entries]
    return marked


def check_markers(classes: list[Any], unlabeled: Any) -> None:
    """Object to a class that looks like a marker of unlabeled rows, unless told that none is."""
    suspects: list[Any]
    suspects = [c for c in classes if isinstance(c, str) and c.strip().lower() in _MISSING_WORDS]
    if len(classes) > 2 and -1 in classes:
        suspects.append(-1)
    is_doubtful = not suspects and 2 < len(classes) < 50
    if is_doubtful:
        suspects = [c for c in classes if {c, str(c).lower()} & _DOUBTFUL]
    if unlabeled is None or not suspects or set(classes) == {"+", "-"}:
        return
    marker = suspects[0] if len(suspects) == 1 else suspects
    found = f"y holds {marker!r} among the values {classes[:10]}"
    if is_doubtful or not is_auto(unlabeled):
        warn(
            f"{found}, and it is taken as a class. If it marks unlabeled rows, add it to "
            "unlabeled=[...]. If no value does, pass unlabeled=None."
        )
        return
    raise ValueError(
        f"{found}, which is ambiguous. Pass unlabeled={marker!r} if it marks unlabeled rows, or "
        "unlabeled=None if it is a class: to the estimator, and to any TaskKFold too."
    )


def is_auto(unlabeled: Any) -> bool:
    return isinstance(unlabeled, str) and unlabeled == "auto"


def _as_text(value: Any) -> str:
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _as_number(value: Any) -> float | None:
    try:
        return float(value) + 0.0
    except (TypeError, ValueError):
        return None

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
from ssmtl_jax.data.cells import BLANK_WORDS
from ssmtl_jax.data.codes import is_code_for_no_target
from ssmtl_jax.data.columns import (
    as_column,
    check_exact,
    missing_entries,
    with_one_type,
)
from ssmtl_jax.data.names import one_spelling

UNLABELED = -1
"""The class index of a row that has no label."""

_CODES = {-9, 255, *(sign * (10**digits - 1) for sign in (1, -1) for digits in range(2, 7))}
# These are often real classes, but not where most rows have them.
_DOUBTFUL_WORDS = {"unknown", "missing", "not available", "not applicable", "no data"}
# As classes, "none" and "Nat" are ordinary words, unless they are spelt as Python spells a blank.
_MISSING_WORDS = BLANK_WORDS - _DOUBTFUL_WORDS - {"none", "nat"}
_MISSING_WORDS |= {"-1", "-1.0", "unlabeled", "unlabelled"}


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
    classes, codes = one_spelling(classes, codes, "classes")
    check_markers(classes.tolist(), unlabeled, np.bincount(codes))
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
    check_for_codes(targets, unlabeled)
    return targets


def check_for_codes(targets: Column, unlabeled: Any) -> None:
    """Refuse a target such as -999 that stands apart, unless told that none marks a blank."""
    values = targets[~np.isnan(targets)]
    if unlabeled is not None and (is_code := is_code_for_no_target(values)).any():
        code = values[is_code][0]
        raise ValueError(
            f"{np.sum(values == code):,} of the {len(values):,} targets are {code:g}, which stands "
            f"apart from the others. Pass unlabeled={code:g} if it marks unlabeled rows, or "
            "unlabeled=None if it is a value."
        )


def class_ranks(
    ordered: Any, declared: list[Any] | None, classes: Shaped[Array, " classes"]
) -> tuple[int, ...] | None:
    """Each class's place in the order that the setting `ordered` or the labels' type gives."""
    if ordered is None:
        ordered = declared or False
    if isinstance(ordered, bool | np.bool_):
        return tuple(range(len(classes))) if ordered else None
    order = as_column(ordered, "ordered").tolist() if np.ndim(ordered) == 1 else []
    if order and all(isinstance(name, str) for name in order):
        spelt = _as_fitted(np.array(order), classes).tolist()
        order = spelt if len(set(order)) < len(order) else list(dict.fromkeys(spelt))
    if strangers := [name for name in classes.tolist() if order.count(name) != 1]:
        raise ValueError(
            f"ordered must be True, or list each class once, in order. The class {strangers[0]!r} "
            f"is not once in {ordered!r}."
        )
    return tuple(np.argsort(np.argsort([order.index(name) for name in classes.tolist()])).tolist())


def declared_levels(column: Any, only_ordered: bool = False) -> list[Any]:
    """The categories that a column's type lists, in their order, spelt as classes are; or none."""
    import narwhals.stable.v2 as nw

    dtype, levels = getattr(column, "dtype", None), list[Any]()
    if hasattr(dtype, "ordered") and hasattr(dtype, "categories"):
        # pandas, whose bare Categorical is no series
        levels = dtype.categories.tolist() if dtype.ordered or not only_ordered else []  # type: ignore[union-attr]
    elif not isinstance(column, np.ndarray):
        series = nw.from_native(column, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and nw.is_ordered_categorical(series):
            levels = series.cat.get_categories().to_list()
    return [name if isinstance(name, str | int | float) else str(name) for name in levels]


def recode(
    labels: Positions, classes: np.ndarray, fitted: np.ndarray, unknown: int | None = None
) -> Positions:
    """`labels`, which are positions in `classes`, as positions in the `fitted` classes.

    Another class gets the position `unknown`, if that is given and not all classes are others.
    """
    classes = _as_fitted(classes, fitted)
    position = {name: place for place, name in enumerate(fitted.tolist())}
    strangers = [name for name in classes.tolist() if name not in position]
    if strangers and (unknown is None or len(strangers) == len(classes)):
        raise ValueError(
            f"y holds the class {strangers[0]!r}, but the fit had {fitted.tolist()}. "
            "Code the classes as in the fit, or fit again."
        )
    known = [position.get(name, unknown) for name in classes.tolist()]
    return np.array([*known, UNLABELED], np.int32)[labels]


def _as_fitted(classes: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Each of the `classes`, spelt as it was in the fit."""
    spelt, place = one_spelling(classes, np.arange(len(classes)), "classes", fitted)
    return spelt[place]


def with_ordered_classes(seen: np.ndarray, ordered: Any, unlabeled: Any) -> np.ndarray:
    """The `seen` classes, sorted, and then those that only the setting `ordered` names.

    One class alone gets no others, since a model could not yet learn from it.
    """
    seen = np.sort(seen)
    if np.ndim(ordered) != 1 or len(seen) < 2:
        return seen
    named = as_column(ordered, "ordered")
    named = _as_fitted(with_one_type(named[~marked_entries(named, unlabeled)], "ordered"), seen)
    others = [name for name in dict.fromkeys(named.tolist()) if name not in seen.tolist()]
    is_alike = (named.dtype.kind == "U") == (seen.dtype.kind == "U")
    return np.r_[seen, np.array(others)] if others and is_alike else seen


def with_declared_classes(
    classes: np.ndarray, labels: Positions, y: Any, unlabeled: Any
) -> tuple[np.ndarray, Positions]:
    """With the classes that the type of `y` lists, though no row has them."""
    declared = np.fromiter(declared_levels(y), object)
    declared = declared[~marked_entries(declared, unlabeled)]
    if not len(declared) or not len(classes):
        return classes, labels
    declared = _as_fitted(with_one_type(declared, "y"), classes)
    if (declared.dtype.kind == "U") != (classes.dtype.kind == "U"):
        return classes, labels
    joined = np.union1d(classes, declared)
    limits.check_count(len(joined), limits.MAX_CLASSES, "classes", "Drop the unused categories.")
    return joined, recode(labels, classes, joined)


def joined_classes(fitted: np.ndarray, given: np.ndarray, unlabeled: Any) -> np.ndarray:
    """The `fitted` classes and any that are new among the `given` ones, sorted."""
    known, given = set(fitted.tolist()), _as_fitted(given, fitted)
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
    if len(fitted) > 1:
        warn(f"{found} It is added as a new class. If it is an old one miscoded, fit again.")
    return classes


def labeled_entries(column: Column, unlabeled: Any) -> Mask:
    """Which entries have a label, where they may be classes or real values."""
    labeled = ~marked_entries(column, unlabeled)
    values = np.unique(with_one_type(column[labeled], "y"))
    is_real = (
        values.dtype.kind in "if"
        and (np.isinf(values) | (values != values.round()) | (values < -1)).any()
    )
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


def check_markers(classes: list[Any], unlabeled: Any, counts: Any = None) -> None:
    """Refuse a class that looks like a marker of unlabeled rows, unless told that none is."""
    is_scale = {"+", "-"} <= set(classes) and all(str(name).strip("+-/0") == "" for name in classes)
    if unlabeled is None or is_scale:  # such as --, -, + and ++
        return
    words = {name: name.strip().lower() for name in classes if isinstance(name, str)}
    suspects: list[Any] = [n for n, word in words.items() if word in _MISSING_WORDS or n == "NaT"]
    if not words and (
        others := [
            abs(name) for name in classes if name not in _CODES and _as_number(name) is not None
        ]
    ):
        suspects += [name for name in classes if name in _CODES and abs(name) > 3 * max(others)]
    if -1 in classes and set(classes) - {-1, 1}:
        suspects.append(-1)
    doubtful = [name for name, word in words.items() if word in _DOUBTFUL_WORDS or name == "None"]
    if doubtful and counts is not None and len(classes) > 2:
        if 2 * counts[classes.index(doubtful[0])] > counts.sum():
            suspects.append(doubtful[0])
        elif not suspects:
            warn(
                f"y holds {doubtful[0]!r}, which is taken as a class. If it marks unlabeled rows, "
                "add it to unlabeled=[...]. If no value does, pass unlabeled=None."
            )
    if not is_auto(unlabeled):  # The user has named the markers, so a -1 beside them is a class.
        suspects = [name for name in suspects if name != -1]
    if suspects:
        marker = suspects[0] if len(suspects) == 1 else suspects
        raise ValueError(
            f"y holds {marker!r} among the values {classes[:10]}, which is ambiguous. Pass "
            f"unlabeled={marker!r} if it marks unlabeled rows, or unlabeled=None if it is a class: "
            "to the estimator, and to any TaskKFold too."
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

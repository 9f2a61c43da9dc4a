"""Matches the tasks, classes and rows of a new table to those of a fit."""

from typing import Any

import numpy as np

from ssmtl_jax import _columns
from ssmtl_jax._warn import warn
from ssmtl_jax.scaling import fit_scaler
from ssmtl_jax.tasks import Tasks, fingerprints


def locate_ids(known: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `known` ids followed by any new ones, and the position of each of `given` among them."""
    if (known.dtype.kind == "U") != (given.dtype.kind == "U"):
        raise ValueError(
            f"Task {given.item(0)!r} was not in the fit, whose task ids are of another type, such "
            f"as {known.item(0)!r}. Convert the ids to that type."
        )
    ids = np.concatenate([known, given[~np.isin(given, known)]])
    if len(ids) > len(known):
        _columns.check_spelling(ids, "task ids")
        if ids.dtype.kind == "U":
            _warn_of_typos(known.tolist(), ids[len(known) :].tolist())
    order = np.argsort(ids)
    return ids, order[np.searchsorted(ids[order], given)].astype(np.int32)


def _warn_of_typos(known: list[str], new: list[str]) -> None:
    """A new id may be a known one with a letter dropped, added, or swapped with the next.

    Other slips pass, since real ids often differ in one letter or digit: "site_a", "site_b".
    """

    def slips(name: str) -> list[str]:
        places = [i for i, letter in enumerate(name) if letter.isalpha() and 4 < len(name) < 80]
        dropped = [name[:i] + name[i + 1 :] for i in places]
        return dropped + [name[:i] + name[i : i + 2][::-1] + name[i + 2 :] for i in places]

    pairs = [(slip, name) for name in known for slip in slips(name)]
    pairs += [(name, slip) for name in new for slip in slips(name)]
    is_new, is_known = set(new), set(known)
    for given, meant in pairs:
        if given in is_new and meant in is_known:
            warn(f"Task {given!r} was not in the fit. Is it a misspelling of {meant!r}?")
            return


def class_positions(classes: Any, tasks: Tasks, unknown: int | None = None) -> np.ndarray:
    """Each row's label as a position in `classes` (rows,), or -1 if it has none.

    Another class gets the position `unknown`, if that is given and not all classes are others.
    """
    assert tasks.classes is not None
    position = {name: place for place, name in enumerate(classes.tolist())}
    strangers = [name for name in tasks.classes.tolist() if name not in position]
    if strangers and (unknown is None or len(strangers) == len(tasks.classes)):
        raise ValueError(
            f"y holds the class {strangers[0]!r}, but the fit had {classes.tolist()}. "
            "Code the classes as in the fit, or fit again."
        )
    known = [position.get(name, unknown) for name in tasks.classes.tolist()]
    return np.array([*known, -1], np.int32)[tasks.labels]


def row_keys(*tables: tuple[Any, np.ndarray]) -> list[np.ndarray]:
    """For each pair of features and task positions, (rows,) keys that are equal for equal rows."""
    from scipy import sparse

    # One layout and one precision, so that a row's key does not depend on how it was stored.
    features = [sparse.csr_array(x, dtype=np.float32).sorted_indices() for x, _ in tables]
    weights = 1 / fit_scaler(max(features, key=lambda x: x.shape[0])).scale
    return [
        task + 1j * fingerprints(x, weights) for x, (_, task) in zip(features, tables, strict=True)
    ]

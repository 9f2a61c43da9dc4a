"""Progress bars for the loops that can be long, however deep they lie in a call."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")

_IS_SHOWN = contextvars.ContextVar("progress", default=False)
_PATIENCE = 1.0  # seconds, before a loop that is mostly brief gets a bar


@contextlib.contextmanager
def showing_progress(is_shown: bool) -> Iterator[None]:
    token = _IS_SHOWN.set(bool(is_shown))
    try:
        yield
    finally:
        _IS_SHOWN.reset(token)


def tracked(items: Iterable[T], name: str, total: int | None = None) -> Iterable[T]:
    """With a bar from the start, if progress is shown."""
    return tqdm(items, name, total) if _IS_SHOWN.get() else items


def tracked_if_slow(items: Iterable[T], name: str) -> Iterable[T]:
    return tqdm(items, name, delay=_PATIENCE, leave=False) if _IS_SHOWN.get() else items

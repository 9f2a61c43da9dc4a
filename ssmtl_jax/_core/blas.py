"""Holds BLAS to one thread. Its threads spin when idle, on the cores that other work needs.

NumPy and SciPy each have a BLAS of their own, and XLA has threads too. Work that goes back and
forth between them is often twice as quick this way.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

_LOCK = threading.Lock()
_limits: list[Any] = []  # one for each holder; only the first is real


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so it lasts until the last of overlapping calls ends."""
    with _LOCK:
        _limits.append(None if _limits else _thread_pools().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            if (limit := _limits.pop()) is not None:
                limit.restore_original_limits()


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401 (its BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()

"""Where the work that grows with the rows is done: on the host, or in blocks on an accelerator."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from typing import Any

import jax

from ssmtl_jax._core.arrays import full_precision, is_traced, map_rows
from ssmtl_jax._core.shapes import Array

BLOCK_ROWS = 1024
"""Rows go to an accelerator in blocks of this many. Under half a block stays on the host."""

NUM_THREADS = min(os.cpu_count() or 1, 8)

_THREAD_NAME = "ssmtl_jax"
_FEWEST_ENTRIES = 2**20  # With fewer, NumPy is done with a map before a program is compiled.


def local_devices() -> list[Any]:
    """All of this host's, or only the one that `jax.default_device` has set."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)


def on_accelerator() -> bool:
    return local_devices()[0].platform != "cpu"


def suits_accelerator(num_rows: int) -> bool:
    """Whether there is one, and enough rows to be worth a compilation and the trip."""
    return 2 * num_rows >= BLOCK_ROWS and on_accelerator()


def on_host() -> AbstractContextManager:
    """For programs that an accelerator would take longer to compile than the host does to run."""
    if not on_accelerator():
        return nullcontext()
    return jax.default_device(jax.local_devices(backend="cpu")[0])


def rowwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Let an accelerator take `function(rows, *constants)`, which must suit NumPy and JAX alike."""
    jitted = jax.jit(full_precision(function))

    @wraps(function)
    def placed(rows: Array, *constants: Array) -> Array:
        if is_traced(rows) or rows.size < _FEWEST_ENTRIES or not suits_accelerator(len(rows)):
            return function(rows, *constants)
        held = jax.device_put(constants)
        return map_rows(lambda block: jitted(block, *held), rows, block=BLOCK_ROWS)

    return placed


def with_these_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    """For another thread, which would not inherit this one's default device and precision."""
    device, x64 = jax.config.jax_default_device, jax.config.jax_enable_x64  # type: ignore[attr-defined]

    def run(*arguments: Any) -> Any:
        with jax.default_device(device), jax.enable_x64(x64):
            return function(*arguments)

    return run


def in_threads(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Map NumPy's or SciPy's work over the host's cores. An accelerator takes an item at a time.

    So does a call from within `function`, which would otherwise wait for its own thread.
    """
    items = list(items)
    is_nested = threading.current_thread().name.startswith(_THREAD_NAME)
    if on_accelerator() or is_nested or len(items) < 2:
        return list(map(function, items))
    return list(_threads(os.getpid()).map(with_these_settings(function), items))


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Starting them takes as long as a small job does. A forked process needs its own."""
    return ThreadPoolExecutor(NUM_THREADS, _THREAD_NAME)

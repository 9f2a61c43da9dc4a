"""Times a piece of work in a process of its own, so that cold starts and peak memory are real."""

import math
import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple


class Measured(NamedTuple):
    answer: Any
    cold: float  # seconds for the first call, compiling included
    warm: float  # NaN if there was no second call
    gibibytes: float  # the host's peak, with the interpreter and the data

    def __str__(self) -> str:
        warm = "" if math.isnan(self.warm) else f", {self.warm:.1f} s warm"
        return f"{self.cold:.1f} s cold{warm}, {self.gibibytes:.2f} GiB"


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def isolated(
    setup: Callable[..., Callable[[], Any]], *arguments: Any, warm: bool = True
) -> Measured:
    """Time the function that `setup(*arguments)` returns. It must wait for its own results."""
    # A spawned process would inherit this one's peak memory, and a forked one its compilations.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_run, setup, arguments, warm).result()


def _run(setup: Callable[..., Callable[[], Any]], arguments: tuple, warm: bool) -> Measured:
    work = setup(*arguments)
    answer, cold = timed(work)
    again = timed(work)[1] if warm else math.nan
    unit = 1 if sys.platform == "darwin" else 1024
    return Measured(
        answer, cold, again, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
    )


def require(holds: Any, what: str) -> None:
    """A time means nothing if the answer is wrong."""
    if not holds:
        raise ValueError(f"The benchmark's answers disagree: {what}.")

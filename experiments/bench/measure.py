"""Times a piece of work in a process of its own, so that cold starts and peak memory are real."""

import compileall
import importlib
import math
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

BEFORE = "050e196"
"""The first release."""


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
    setup: Callable[..., Callable[[], Any]],
    *arguments: Any,
    warm: bool = True,
    package: Path | None = None,
) -> Measured:
    """Time the function that `setup(*arguments)` returns. It must wait for its own results.

    `package` is a folder with another version of `ssmtl_jax` to use.
    """
    # A spawned process would inherit this one's peak memory, and a forked one its compilations.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([])
    with ProcessPoolExecutor(1, context, _use, (package,)) as process:
        return process.submit(_run, setup, arguments, warm).result()


def before(setup: Callable[..., Callable[[], Any]], *arguments: Any, warm: bool = True) -> Measured:
    """`isolated`, with the package as it was at the commit `BEFORE`."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["git", "-C", str(Path(__file__).parents[2]), "archive", BEFORE, "ssmtl_jax"]
        found = subprocess.run(command, capture_output=True)
        if found.returncode:
            raise ValueError(f"This benchmark needs a git clone that has the commit {BEFORE}.")
        subprocess.run(["tar", "-xC", folder], input=found.stdout, check=True)
        compileall.compile_dir(folder, quiet=1)
        return isolated(setup, *arguments, warm=warm, package=Path(folder))


def _use(package: Path | None) -> None:
    if package:
        sys.path.insert(0, str(package))
        found = Path(str(importlib.import_module("ssmtl_jax").__file__))
        require(found.is_relative_to(package), f"the earlier version came from {found}")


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

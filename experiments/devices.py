"""Spreads independent trials over the devices."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, TypeVar

import jax
from threadpoolctl import threadpool_limits

Job = TypeVar("Job")


def batch_size() -> int:
    """How many trials to `vmap` together. On a CPU each would only wait for the slowest."""
    return 1 if jax.default_backend() == "cpu" else 20


def run_on_devices(work: Callable[[Job, Any], None], jobs: Sequence[Job]) -> Iterator[Job]:
    """Call `work(job, device)` for each job, and yield the jobs as they finish."""
    devices = jax.local_devices()
    # One small fit cannot keep a CPU's cores busy, so a CPU runs several at once.
    cores = min(os.cpu_count() or 1, 4) if jax.default_backend() == "cpu" else 1

    def run(number: int) -> Job:
        device = devices[number % len(devices)]
        with jax.default_device(device):
            work(jobs[number], device)
        return jobs[number]

    pool = ThreadPoolExecutor(max(len(devices), cores))
    try:
        with threadpool_limits(1, "blas"):
            for future in as_completed([pool.submit(run, number) for number in range(len(jobs))]):
                yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)

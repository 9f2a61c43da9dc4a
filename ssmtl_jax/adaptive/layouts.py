"""Which labels train the hyperparameters, and how all are padded for the posterior. On the host."""

import math

import numpy as np

from ssmtl_jax._core import limits
from ssmtl_jax._core.arrays import bucket, group_rows, pad_to, thinned
from ssmtl_jax.adaptive.additive.config import Config
from ssmtl_jax.adaptive.additive.inducing import Layout
from ssmtl_jax.adaptive.additive.sites import quadrature
from ssmtl_jax.data.tasks import Tasks

_MAX_COUPLING_ENTRIES = 2**26
_FEW_LATENTS = 4
_FEWEST = 256


def padded(rows: np.ndarray) -> np.ndarray:
    """Row numbers, then -1 up to a size bucket.

    A small fit takes far less time than its compilation, so its buckets are coarse. A large one's
    are fine, since its cost is cubic.
    """
    grain = 128 if 64 < len(rows) <= 256 else max(64, 2 ** len(rows).bit_length() // 16)
    return pad_to(rows, math.ceil(len(rows) / grain) * grain, value=-1)


def _affordable(most: int, num_latents: int, power: int) -> int:
    """Less than `most` rows for many classes, where each class costs the rows to this `power`."""
    return int(most / max(num_latents / _FEW_LATENTS, 1) ** (1 / power))


def learning_rows(labeled: Tasks, num_latents: int, config: Config) -> np.ndarray:
    """The labels from which hyperparameters are learnt, padded: all, or some of many tasks."""
    most = _affordable(config.max_learning_labels, num_latents, 3)
    if labeled.num_rows <= most:
        return padded(np.arange(labeled.num_rows))
    rng, sizes = np.random.default_rng(0), labeled.sizes
    # The least share that fills the budget, but enough to tell a task's own terms from noise.
    share = next(n for n in range(min(16, most), most + 1) if np.minimum(sizes, n).sum() >= most)
    chosen = [rng.permutation(labeled.task_rows[t])[:share] for t in rng.permutation(len(sizes))]
    return padded(np.concatenate(chosen)[:most])


def posterior_layout(
    labeled: Tasks, num_latents: int, num_rows: int, config: Config
) -> tuple[np.ndarray, Layout | None]:
    """Label numbers, padded with -1, and inducing rows if the exact posterior would cost too much.

    `num_rows` is the size of the table, whose rows will be predicted.
    """
    within_budget = max(math.sqrt(config.prediction_budget / num_rows) // 128 * 128, _FEWEST)
    exact, shared = (
        _affordable(int(min(most, within_budget)), num_latents, 2)
        for most in (config.max_exact_labels, config.shared_inducing_rows)
    )
    if labeled.num_rows <= exact:
        return padded(np.arange(labeled.num_rows)), None
    return _inducing_layout(labeled, num_latents, shared, config.own_inducing_rows)


def _inducing_layout(
    labeled: Tasks, num_latents: int, shared: int, most_own: int
) -> tuple[np.ndarray, Layout]:
    """Label numbers in blocks of one task, padded with -1, and the inducing rows among them."""
    counts = labeled.sizes[labeled.sizes > 0]
    size = bucket(min(counts.mean(), 128))
    blocks = [
        pad_to(rows, math.ceil(len(rows) / size) * size, value=-1) for rows in labeled.task_rows
    ]
    block_task = np.repeat(np.arange(len(blocks)), [len(rows) // size for rows in blocks])
    num_tasks, num_blocks = bucket(labeled.num_tasks + 1), math.ceil(len(block_task) / 32) * 32
    order = pad_to(np.concatenate(blocks), num_blocks * size, value=-1)
    block_task = pad_to(block_task, num_blocks, value=num_tasks - 1)

    real = np.flatnonzero(order >= 0)
    affordable = _MAX_COUPLING_ENTRIES // max(num_tasks * num_latents, num_blocks) // shared
    room = min(bucket(counts.max()), most_own, max(affordable, 8))
    limits.check_memory(
        24.0
        * shared
        * (len(order) + room * max(num_tasks * num_latents / 3, num_tasks, num_blocks))
        + 12.0 * len(order) * quadrature(num_latents)[0].size,
        f"The adaptive model on {labeled.num_rows:,} labels",
        "Fit on a subsample of the labels.",
    )
    own = np.full((num_tasks, room), -1)
    for task, rows in group_rows(labeled.index[order[real]]):
        chosen = thinned(real[rows], room)
        own[task, : len(chosen)] = chosen
    spread = np.random.default_rng(0).permutation(real)[:shared]
    return order, Layout(block_task, pad_to(spread, shared, value=-1), own)

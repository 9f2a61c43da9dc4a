"""The adaptive model, which is ours and not the paper's, on the protocol's draws."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

import ssmtl_jax as sj
from experiments import devices, records
from ssmtl_jax import adaptive
from ssmtl_jax.datasets import Dataset

LATER_TRIALS = 10


def run(
    data: Dataset, label_counts: Sequence[int], trials: int, out: Path, seed: int
) -> pd.DataFrame:
    """AUC at the first label count, and on fewer trials at the middle and the last.

    A fit on thousands of labels costs far more than all twelve variants together.
    """
    counts = sorted({label_counts[i] for i in (0, len(label_counts) // 2, -1)})
    store = records.Checkpoints(out, {"seed": seed, "data": records.digest(data)}, __file__)
    draws = [(counts[0], trial) for trial in range(trials)]
    draws += [(labels, trial) for labels in counts[1:] for trial in range(trials)[:LATER_TRIALS]]
    jobs = [(labels, trial) for labels, trial in draws if not store.has(f"{labels}-{trial}")]
    if jobs:
        start = adaptive.init(jax.random.key(seed), sj.make_tasks(data.X, data.y, data.task))

    def work(job: tuple[int, int], device: Any) -> None:
        mask = data.draw_labeled(job[0], [seed, *job])
        tasks = sj.make_tasks(data.X, np.where(mask, data.y, np.nan), data.task)
        scores = adaptive.predict(adaptive.update(start, tasks), tasks).probabilities[:, 1]
        aucs = sj.task_auc(scores, data.y, tasks.index, tasks.num_tasks, ~mask)
        store.write(f"{job[0]}-{job[1]}", float(np.nanmean(aucs)))

    done = len(draws) - len(jobs)
    for _ in tqdm(
        devices.run_on_devices(work, jobs), "adaptive model", len(draws), initial=done, unit="draw"
    ):
        pass
    rows = [(labels, trial, store.read(f"{labels}-{trial}")) for labels, trial in draws]
    return pd.DataFrame(rows, columns=["labels", "trial", "auc"])

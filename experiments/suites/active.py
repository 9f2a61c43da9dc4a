"""Ten labels a task that the model chooses, against random ones."""

import functools
from typing import NamedTuple

import jax
import numpy as np

import ssmtl_jax as sj
from experiments.compare.suite import Figures, Metric, Suite, cases_of
from experiments.suites.scoreboard import cases, chance_figures
from ssmtl_jax import adaptive

START_LABELS, CHOSEN_LABELS, MANY_LABELS = 2, 10, 30


class Draw(NamedTuple):
    """Labels come from the `pool`, a fixed half of each task, and the other half is scored."""

    problem: cases.Problem
    pool: np.ndarray
    random: dict[int, np.ndarray]  # Masks, by their labels a task. Each has both classes.

    def tasks(self, labeled: np.ndarray, rows: np.ndarray | slice = slice(None)) -> sj.Tasks:
        data = self.problem.data
        return sj.make_tasks(data.X[rows], np.where(labeled, data.y, np.nan)[rows], data.task[rows])


def _draw(name: str, trial: int, seed: int) -> Draw:
    problem, rng, masks = cases.load(name), np.random.default_rng(0), {}
    pool = np.zeros(len(problem.index), bool)
    for rows in problem.task_rows:
        by_class = rows[np.lexsort((rng.random(len(rows)), problem.data.y[rows]))]
        pool[by_class[::2]] = True
    for count in (START_LABELS, CHOSEN_LABELS, MANY_LABELS):
        masks[count] = np.zeros(len(pool), bool)
        masks[count][pool] = problem.data.subset(pool).draw_labeled(count, [seed, count, trial])
    return Draw(problem, pool, masks)


def _chances(draw: Draw, random_labels: int, rounds: int = 0) -> np.ndarray:
    labeled = draw.random[random_labels].copy()
    model = adaptive.fit(jax.random.key(0), draw.tasks(labeled))
    for _ in range(rounds):
        picked = adaptive.suggest(model, draw.tasks(labeled, draw.pool), per_task=True)
        labeled[np.flatnonzero(draw.pool)[picked]] = True
        model = adaptive.update(model, draw.tasks(labeled))
    return np.asarray(adaptive.predict(model, draw.tasks(labeled)).probabilities[:, 1])


def score(draw: Draw, chances: np.ndarray) -> Figures:
    auc = np.nanmean(draw.problem.aucs(chances, ~draw.pool))
    return {"AUC": auc} | chance_figures(draw.problem, chances, ~draw.pool)


SUITE = Suite(
    tuned=cases_of(_draw, {"active": "landmine"}),
    reported=cases_of(_draw, {"active-arrests": "arrests"}),
    quick=("active",),
    ours=functools.partial(
        _chances, random_labels=START_LABELS, rounds=CHOSEN_LABELS - START_LABELS
    ),
    variants={
        f"{count} random": functools.partial(_chances, random_labels=count)
        for count in (CHOSEN_LABELS, MANY_LABELS)
    },
    score=score,
    metric=Metric("AUC"),
    trials=20,
)

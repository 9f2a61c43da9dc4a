"""Three studies of the adaptive model: a new task, active learning, and opposed tasks."""

import argparse
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

import ssmtl_jax as sj
from experiments import records
from experiments.compare import data, peers
from experiments.intervals import markdown_table, mean_interval
from ssmtl_jax import adaptive

KEY_SEED = 0
START_LABELS, ACTIVE_LABELS, RANDOM_LABELS = 2, 10, 30


def _tasks(
    problem: data.Problem, labeled: np.ndarray, rows: np.ndarray | slice = slice(None)
) -> sj.Tasks:
    own = problem.data
    return sj.make_tasks(own.X[rows], np.where(labeled, own.y, np.nan)[rows], own.task[rows])


def _scores(model: adaptive.AdaptiveModel, problem: data.Problem) -> np.ndarray:
    rows = sj.make_tasks(problem.data.X, task=problem.data.task)
    return adaptive.predict(model, rows).probabilities[:, 1]


def new_task(problem: data.Problem, trial: int, seed: int) -> dict[str, float]:
    """Each task in turn is left out of the fit, rows and all. The others have 20 labels."""
    labeled, ours, pooled = problem.draw(20, trial, seed), [], []
    for task in range(len(problem.task_rows)):
        is_new = problem.index == task
        model = adaptive.fit(jax.random.key(KEY_SEED), _tasks(problem, labeled, ~is_new))
        ours.append(problem.aucs(_scores(model, problem), is_new)[task])
        pooled.append(problem.aucs(peers.pooled_logistic(problem, labeled & ~is_new), is_new)[task])
    return {"adaptive": float(np.mean(ours)), "pooled logistic": float(np.mean(pooled))}


def active(problem: data.Problem, trial: int, seed: int) -> dict[str, float]:
    """Labels come from one half of each task, and the other, fixed half is scored.

    Every draw starts with one row of each class in each task; they count as labels.
    """
    pool, rng = np.zeros(len(problem.index), bool), np.random.default_rng(0)
    for rows in problem.task_rows:
        by_class = rows[np.lexsort((rng.random(len(rows)), problem.data.y[rows]))]
        pool[by_class[::2]] = True
    start = adaptive.init(jax.random.key(KEY_SEED), _tasks(problem, pool))

    def draw(count: int) -> np.ndarray:
        labeled = np.zeros(len(pool), bool)
        labeled[pool] = problem.data.subset(pool).draw_labeled(count, [seed, count, trial])
        return labeled

    def auc(model: adaptive.AdaptiveModel) -> float:
        return float(np.mean(problem.aucs(_scores(model, problem), ~pool)))

    labeled = draw(START_LABELS)
    model = adaptive.update(start, _tasks(problem, labeled))
    for _ in range(ACTIVE_LABELS - START_LABELS):
        picked = adaptive.suggest(model, _tasks(problem, labeled, pool), per_task=True)
        labeled[np.flatnonzero(pool)[picked]] = True
        model = adaptive.update(model, _tasks(problem, labeled))
    found = {f"{ACTIVE_LABELS} chosen": auc(model)}
    for count in (ACTIVE_LABELS, RANDOM_LABELS):
        found[f"{count} random"] = auc(adaptive.update(start, _tasks(problem, draw(count))))
    return found


def opposed(problem: data.Problem, trial: int, seed: int) -> dict[str, float]:
    """A random third of the inboxes have their labels flipped. Each has 20 labels."""
    count = len(problem.task_rows)
    is_flipped = np.random.default_rng([seed, trial]).permutation(count) < count // 3
    y = np.where(is_flipped[problem.index], 1 - problem.data.y, problem.data.y)
    problem = data.Problem(problem.name, dataclasses.replace(problem.data, y=y))
    labeled, found = problem.draw(20, trial, seed), {}
    for method in ("adaptive", "per-task logistic"):
        aucs = problem.aucs(peers.run(method, problem, labeled), ~labeled)
        found[f"{method}, flipped"] = float(aucs[is_flipped].mean())
        found[f"{method}, others"] = float(aucs[~is_flipped].mean())
    return found


STUDIES = {
    "new-task": (new_task, "landmine", 20, [("adaptive", "pooled logistic")]),
    "active": (active, "landmine", 20, [("10 chosen", "10 random"), ("10 chosen", "30 random")]),
    "opposed": (
        opposed,
        "spam",
        10,
        [(f"adaptive, {g}", f"per-task logistic, {g}") for g in ("flipped", "others")],
    ),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=list(STUDIES), default=list(STUDIES))
    parser.add_argument("--trials", type=int, help="default: 20, or 10 for opposed")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results/studies"))
    options, rows = parser.parse_args(arguments), []
    for name in options.studies:
        study, source, trials, pairs = STUDIES[name]
        problem = data.load(source)
        store = records.Checkpoints(
            options.out, {"seed": options.seed}, __file__, data.__file__, peers.__file__
        )
        table = pd.DataFrame(
            store.get(f"{name}-{trial}", functools.partial(study, problem, trial, options.seed))
            for trial in tqdm(range(options.trials or trials), name)
        )
        records.write_csv(options.out / f"{name}.csv", table)
        for a, b in pairs:
            means = (f"{column}: {table[column].mean():.3f}" for column in (a, b))
            rows.append(
                [f"{name} ({source})", len(table), *means, mean_interval(table[a] - table[b])]
            )
    text = markdown_table(["Study", "Trials", "AUC", "Against", "Paired difference"], rows)
    records.write_text(options.out / "report.md", text + "\n")
    print(text)


if __name__ == "__main__":
    records.run_command(main)

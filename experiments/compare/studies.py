"""Studies of the adaptive model: new and opposed tasks, active learning, other shapes of data."""

import argparse
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from tqdm.auto import tqdm

import ssmtl_jax as sj
from experiments import records
from experiments.compare import data, groupings, matrices, peers, views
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


class Study(NamedTuple):
    """`run(trial, seed)` gives scores by name, of which the `pairs` are compared."""

    run: Callable[[int, int], dict[str, float]]
    score: str
    trials: int
    pairs: list[tuple[str, str]]


def _on(source: str, study: Callable[..., dict[str, float]]) -> Callable[..., dict[str, float]]:
    return lambda trial, seed: study(_load(source), trial, seed)


def _against(ours: str, others: Iterable[str], parts: Sequence[str] = ("",)) -> list[Any]:
    return [(ours + part, other + part) for part in parts for other in others]


_load = functools.cache(data.load)

STUDIES = {
    "new-task": Study(
        _on("landmine", new_task), "AUC", 20, _against("adaptive", ["pooled logistic"])
    ),
    "active": Study(
        _on("landmine", active), "AUC", 20, _against("10 chosen", ["10 random", "30 random"])
    ),
    "opposed": Study(
        _on("spam", opposed),
        "AUC",
        10,
        _against("adaptive", ["per-task logistic"], [", flipped", ", others"]),
    ),
    "tox21": Study(
        matrices.tox21,
        "AUC",
        10,
        _against("adaptive", [*matrices.TOX21_METHODS][1:], [", hidden cells", ", new molecules"]),
    ),
    "questionnaire": Study(
        matrices.questionnaire, "RMSE", 3, _against("adaptive", matrices.QUESTIONNAIRE_PEERS)
    ),
}
for _name, _source in groupings.SOURCES.items():
    _others = [*groupings.PEERS, *(f"adaptive without {own}" for own in _source.groupings)]
    _run = functools.partial(groupings.study, _source)
    STUDIES[_name] = Study(_run, "skill", _source.trials, _against("adaptive", _others))
for _name, _score in views.SCORES.items():
    _run = functools.partial(views.study, _name)
    STUDIES[f"views-{_name}"] = Study(_run, _score, 8, [("with views", "without")])


def report(tables: dict[str, pd.DataFrame]) -> str:
    """The paired scores, and then the means of any that have no partner."""
    rows, others = [], []
    for name, table in tables.items():
        _, score, _, pairs = STUDIES[name]
        for a, b in pairs:
            means = (f"{column}: {table[column].mean():.3f}" for column in (a, b))
            rows.append(
                [f"{name}, {score}", len(table), *means, mean_interval(table[a] - table[b])]
            )
        unpaired = table.drop(columns=[column for pair in pairs for column in pair]).mean()
        others += [[name, column, f"{mean:.3f}"] for column, mean in unpaired.items()]
    text = markdown_table(["Study", "Trials", "Ours", "Against", "Paired difference"], rows)
    return f"{text}\n\n{markdown_table(['Study', 'Figure', 'Mean'], others)}" if others else text


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=list(STUDIES), default=list(STUDIES))
    parser.add_argument("--trials", type=int, help="default: each study's own, from 3 to 20")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("results/studies"))
    options, tables = parser.parse_args(arguments), {}
    modules = data, peers, matrices, groupings, views
    sources = __file__, *(str(module.__file__) for module in modules)
    store = records.Checkpoints(options.out, {"seed": options.seed}, *sources)
    for name in options.studies:
        study = STUDIES[name]
        tables[name] = pd.DataFrame(
            store.get(f"{name}-{trial}", functools.partial(study.run, trial, options.seed))
            for trial in tqdm(range(options.trials or study.trials), name)
        )
        records.write_csv(options.out / f"{name}.csv", tables[name])
        jax.clear_caches()  # A process can hold only so many compiled programs.
    records.write_text(options.out / "report.md", report(tables) + "\n")
    print(report(tables))


if __name__ == "__main__":
    records.run_command(main)

"""Is NOTAM² right about its own certainty? Missing views, unequal noise, levels and classes."""

import argparse
import functools
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from tqdm.auto import tqdm

import ssmtl_jax as sj
from experiments import records
from experiments.intervals import markdown_table
from experiments.notam2 import cases
from ssmtl_jax import datasets, notam2
from ssmtl_jax.estimators import NOTAM2Classifier, NOTAM2Regressor

Figures = dict[str, float]

ROWS = 200
TASK = np.repeat(np.arange(6), ROWS)
LABELED = np.arange(len(TASK)) % ROWS < 20
VIEWS = [[0, 1], [2, 3]]


def fit(estimator: type, views: Any, X: Any, y: Any, task: Any, sweeps: int) -> Any:
    model = estimator(views, num_chains=2, num_warmup=sweeps // 2, num_samples=sweeps)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y, task)


def _simulated(trial: int) -> tuple[np.random.Generator, np.ndarray, np.ndarray]:
    rng = np.random.default_rng([4, trial])
    return rng, rng.normal(size=(len(TASK), 4)), rng.normal(size=len(TASK))


def _regress(X: np.ndarray, y: np.ndarray, sweeps: int) -> Any:
    return fit(NOTAM2Regressor, VIEWS, X, np.where(LABELED, y, np.nan), TASK, sweeps)


def _coverage(model: Any, X: np.ndarray, y: np.ndarray, rows: np.ndarray) -> float:
    rows = rows & ~LABELED
    low, high = model.predict_interval(X[rows], TASK[rows]).T
    return float(np.mean((low <= y[rows]) & (y[rows] <= high)))


def _rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def missing_view(trial: int, sweeps: int) -> Figures:
    """y = x0 + 0.2 e, and a fifth of the rows lack the first view."""
    rng, X, noise = _simulated(trial)
    y, lacks = X[:, 0] + 0.2 * noise, rng.random(len(TASK)) < 0.2
    X[lacks, :2] = np.nan
    model = _regress(X, y, sweeps)
    return {
        "covered without the view": _coverage(model, X, y, lacks),
        "covered with it": _coverage(model, X, y, ~lacks),
    }


def stand_in(trial: int, sweeps: int) -> Figures:
    """The same y. The second view nearly repeats the first, which some unlabeled rows lack."""
    rng, X, noise = _simulated(trial)
    y, lacks = X[:, 0] + 0.2 * noise, ~LABELED & (rng.random(len(TASK)) < 0.3)
    X[:, 2:] = X[:, :2] + 0.05 * X[:, 2:]
    X[lacks, :2] = np.nan
    model = _regress(X, y, sweeps)
    return {
        "RMSE without the first view": _rmse(model.predict(X[lacks], TASK[lacks]) - y[lacks]),
        "covered there": _coverage(model, X, y, lacks),
    }


def noisy_task(trial: int, sweeps: int) -> Figures:
    """One task has four times the others' noise."""
    _, X, noise = _simulated(trial)
    y = X[:, 0] + np.where(TASK == 0, 2, 0.5) * noise
    model = _regress(X, y, sweeps)
    return {
        "covered in the noisy task": _coverage(model, X, y, TASK == 0),
        "covered in the others": _coverage(model, X, y, TASK > 0),
    }


def levels(trial: int, sweeps: int) -> Figures:
    """One rule, with a level added in three tasks and taken off in the other three."""
    _, X, noise = _simulated(trial)
    found = {}
    for level in (0, 5, 20):
        model = _regress(X, X[:, 0] + 0.5 * noise + np.where(TASK < 3, level, -level), sweeps)
        found[f"sharing at ±{level}"] = float(model.sharing_[:3, 3:].mean())
        found[f"divergences at ±{level}"] = model.diagnostics_[0].divergences
    return found


def word_counts(trial: int, width: int = 2400) -> cases.Case:
    """Six classes in three tasks, each with its own words in two views. 60 rows have a label."""
    y, column = np.arange(600) % 6, np.arange(width)
    rates = np.where(column // 10 % 40 == y[:, None], 0.15, 0.02)
    X = sparse.csr_array(np.random.default_rng([5, trial]).poisson(rates).astype(float))
    views = dict(zip("ab", (half.tolist() for half in np.split(column, 2)), strict=True))
    data = datasets.Dataset(X, y, np.arange(600) // 200, views)
    return cases.Case(data, np.arange(600) % 200 < 20)


@functools.cache
def _digits() -> datasets.Dataset:
    data = datasets.load_mfeat()
    digits = [int(pair[2 * second]) for pair, second in zip(data.task, data.y, strict=True)]
    return datasets.Dataset(data.X, np.array(digits), 0 * data.y, data.views)


def ten_digits(trial: int) -> cases.Case:
    """mfeat as one task, with five labels of each digit."""
    data, rng = _digits(), np.random.default_rng([6, trial])
    chosen = [rng.choice(np.flatnonzero(data.y == digit), 5, replace=False) for digit in range(10)]
    return cases.Case(data, np.isin(np.arange(len(data.y)), chosen))


def classes(draw: Callable[[int], cases.Case], trial: int, sweeps: int) -> Figures:
    """Beside multinomial logistic regression on the same scaled views, tuned on log loss."""
    case = draw(trial)
    data, labeled = case
    tasks = sj.make_tasks(data.X, task=data.task)
    x = notam2.fit_view_scaler(tasks, data.views)(tasks).values
    grid, folds = {"C": np.logspace(-1, 5, 13)}, StratifiedKFold(5)
    peer = GridSearchCV(LogisticRegression(max_iter=1000), grid, scoring="neg_log_loss", cv=folds)
    theirs = peer.fit(x[labeled], data.y[labeled]).predict_proba(x[~labeled])
    model = fit(NOTAM2Classifier, data.views, data.X, case.y, data.task, sweeps)
    ours, y = model.label_distributions_[~labeled], data.y[~labeled]
    return {
        "log loss": log_loss(y, ours),
        "logistic regression's": log_loss(y, theirs),
        "accuracy": float(np.mean(ours.argmax(axis=1) == y)),
        "mean top probability": float(ours.max(axis=1).mean()),
    }


def new_school(trial: int, sweeps: int) -> Figures:
    """One of eight schools is left out of the fit, and then given 10 labels."""
    data, labeled = cases.school(trial)
    is_new = data.task == data.task[0]
    labeled = labeled & ~(is_new & (np.cumsum(labeled & is_new) % 2 == 0))
    y, scored = np.where(labeled, data.y, np.nan), is_new & ~labeled

    def error(model: Any) -> float:
        return _rmse(model.predict(data.X[scored], data.task[scored]) - data.y[scored])

    model = fit(
        NOTAM2Regressor, data.views, data.X[~is_new], y[~is_new], data.task[~is_new], sweeps
    )
    found, start = {"RMSE from its rows alone": error(model)}, time.perf_counter()
    found["with its labels"] = error(model.add_tasks(data.X[is_new], y[is_new], data.task[is_new]))
    found["seconds for that"] = time.perf_counter() - start
    refit = fit(NOTAM2Regressor, data.views, data.X, y, data.task, sweeps)
    return found | {"a refit's RMSE": error(refit)}


def file_size(trial: int, sweeps: int) -> Figures:
    """Six classes on 10,000 sparse columns. The default chains are thinned to this many draws."""
    case = word_counts(trial, 10_000)
    model = NOTAM2Classifier(case.data.views, num_warmup=10, num_samples=250)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(case.data.X, case.y, case.data.task)
    with tempfile.TemporaryDirectory() as folder:
        sj.save(model, path := Path(folder, "model"))
        return {"MB": path.stat().st_size / 1e6}


CHECKS: dict[str, Callable[[int, int], Figures]] = {
    "missing-view": missing_view,
    "stand-in": stand_in,
    "noisy-task": noisy_task,
    "levels": levels,
    "words": functools.partial(classes, word_counts),
    "webkb": functools.partial(classes, cases.webkb),
    "digits": functools.partial(classes, ten_digits),
    "new-school": new_school,
    "file-size": file_size,
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checks", nargs="+", choices=list(CHECKS), default=list(CHECKS))
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--sweeps", type=int, default=200, help="kept in each of two chains")
    parser.add_argument("--out", type=Path, default=Path("results/notam2-uncertainty"))
    options, rows = parser.parse_args(arguments), []
    store = records.Checkpoints(options.out, {"sweeps": options.sweeps}, __file__, cases.__file__)
    for name in options.checks:
        table = pd.DataFrame(
            store.get(f"{name}-{trial}", functools.partial(CHECKS[name], trial, options.sweeps))
            for trial in tqdm(range(1 if name == "file-size" else options.trials), name)
        )
        records.write_csv(options.out / f"{name}.csv", table)
        rows += [[name, len(table), figure, f"{mean:.3f}"] for figure, mean in table.mean().items()]
        jax.clear_caches()  # A process can hold only so many compiled programs.
    report = markdown_table(["Check", "Draws", "Figure", "Mean"], rows)
    records.write_text(options.out / "report.md", report + "\n")
    print(report)


if __name__ == "__main__":
    records.run_command(main)

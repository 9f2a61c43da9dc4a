"""The first paper's model on landmine: the solver against NumPy, and sparse against dense walks."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

import ssmtl_jax as sj
from experiments.bench import numpy_table_one
from experiments.bench.measure import isolated, require, timed
from experiments.ssmtl.protocol import Problem, Settings
from ssmtl_jax.datasets import load_landmine

_DRAWS = 5


def table_one() -> Iterator[tuple[str, str]]:
    """Both sides start at zero with their inputs ready, and stop once no weight moves by 1e-4."""
    problem = Problem(load_landmine(), Settings())
    tasks, y, ratios = problem.tasks, problem.data.y > 0, []
    position = np.zeros(tasks.num_rows, int)
    for rows in tasks.task_rows:
        position[rows] = range(len(rows))
    matrix = problem.walk.average(np.eye(tasks.sizes.max(), dtype=np.float32)[position]).astype(
        float
    )
    for basis, features in (("linear", problem.linear), ("RBF", problem.rbf["paper"])):
        for walk in (None, problem.walk):
            for labels in (20, 140):
                found = []
                for trial in range(_DRAWS):
                    mask = problem.data.draw_labeled(labels, [0, labels, trial])
                    known = [rows[mask[rows]] for rows in tasks.task_rows]
                    used = known if walk is None else tasks.task_rows
                    walks = walk and [matrix[k, : len(u)] for k, u in zip(known, used, strict=True)]
                    inputs = (
                        [features[rows].astype(float) for rows in used],
                        [y[k] for k in known],
                        walks,
                    )
                    found.append(_race(problem, features, walk, mask, inputs))
                _, ours, theirs, gap = np.array(found).mean(axis=0).tolist()
                require(abs(gap) < 0.002, f"AUC differs from NumPy's by {gap:.4f}")
                ratios.append(theirs / ours)
                yield (
                    f"{basis}, {'semi-' * bool(walk)}supervised, {labels} labels",
                    f"{1e3 * ours:.1f} ms against {1e3 * theirs:.0f} ms, {ratios[-1]:.1f} times; "
                    f"compiling {found[0][0] - found[0][1]:.1f} s; AUC differs by {abs(gap):.5f}",
                )
    yield (
        "Geometric mean",
        f"{gmean(ratios):.1f} times faster than NumPy; the worst {min(ratios):.1f}",
    )


def _race(
    problem: Problem, features: Any, walk: Any, mask: np.ndarray, inputs: Any
) -> tuple[float, ...]:
    likelihood = sj.pnbc(problem.tasks, features, walk, labeled=mask)

    def ours() -> Any:
        return jax.block_until_ready(sj.fit(likelihood, sj.SoftDP(), tolerance=1e-4)).params

    params, cold = timed(ours)
    warm = timed(ours)[1]
    # NumPy is faster on such small matrices with one thread.
    with threadpool_limits(1, "blas"):
        (weights, _), theirs = timed(lambda: numpy_table_one.fit(*inputs))
    return (
        cold,
        warm,
        theirs,
        _auc(problem, params, features, walk, mask) - _auc(problem, weights, features, walk, mask),
    )


def _auc(problem: Problem, params: Any, features: Any, walk: Any, mask: np.ndarray) -> float:
    return problem.score(sj.predict(params, features, problem.tasks.index, walk), mask, True)["auc"]


def walks() -> Iterator[tuple[str, str]]:
    """What the sparse walk's two cuts, of neighbours and of steps, do to the proposed model."""
    problem = Problem(load_landmine(), Settings())
    tasks, features = problem.tasks, problem.rbf["paper"]
    x = sj.fit_scaler(tasks.features)(tasks.features)

    def aucs(walk: sj.Walk, labels: int) -> np.ndarray:
        masks = [problem.data.draw_labeled(labels, [0, labels, trial]) for trial in range(_DRAWS)]
        fits = [sj.fit(sj.pnbc(tasks, features, walk, labeled=mask), sj.SoftDP()) for mask in masks]
        return np.array(
            [_auc(problem, f.params, features, walk, m) for f, m in zip(fits, masks, strict=True)]
        )

    dense = {labels: aucs(problem.walk, labels) for labels in (20, 140)}
    others = {
        "Sparse walk": sj.random_walk(tasks, x, method="sparse"),
        # The cap of 1,024 steps leaves a task of 50,000 rows a 24th of n/2.
        "Walk of a 24th of the steps": sj.random_walk(tasks, x, steps=list(tasks.sizes // 48)),
    }
    for name, walk in others.items():
        changes = {labels: np.mean(aucs(walk, labels) - exact) for labels, exact in dense.items()}
        require(name != "Sparse walk" or np.abs([*changes.values()]).max() < 0.002, str(changes))
        yield (
            name,
            "AUC changes by " + " and ".join(f"{c:+.4f} at {n} labels" for n, c in changes.items()),
        )


def _estimator(name: str, source: str, labels: int) -> Callable[[], Any]:
    from ssmtl_jax import datasets, estimators

    data = getattr(datasets, f"load_{source}")()
    y = data.hide_labels(labels)

    def work() -> np.ndarray:
        return getattr(estimators, name)().fit(data.X, y, data.task).label_distributions_

    return work


def first_fits() -> Iterator[tuple[str, str]]:
    case = "SSMTLClassifier", "landmine", 20
    runs = sorted((isolated(_estimator, *case) for _ in range(_DRAWS)), key=lambda run: run.cold)
    yield "{} on {}, {} labels".format(*case), f"{runs[_DRAWS // 2]} (the median of {_DRAWS} runs)"
    for source, labels in (("landmine", 20), ("landmine", 140), ("spam", 20)):
        case = "AdaptiveMTLClassifier", source, labels
        yield "{} on {}, {} labels".format(*case), str(isolated(_estimator, *case))

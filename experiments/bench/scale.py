"""Many rows, tasks or labels, and unequal tasks, on simulated data with 9 features."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from experiments.bench.measure import Measured, isolated, require

MODELS = ("SSMTLClassifier", "AdaptiveMTLClassifier")


def _workload(method: str, sizes: Sequence[int], labels: int) -> Callable[[], tuple[float, float]]:
    """Fit, and predict every row. The answer is the AUC, and the seconds of neighbour search."""
    from scipy.spatial import KDTree
    from sklearn.metrics import roc_auc_score
    from sklearn.semi_supervised import LabelSpreading

    from ssmtl_jax import estimators

    rng, task = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    X, weights = rng.normal(size=(len(task), 9)), rng.normal(size=(2, 9))
    weights = weights[np.arange(len(sizes)) % 2] + 0.3 * rng.normal(size=(len(sizes), 9))
    truth = np.sum(X * weights[task], axis=1) + rng.logistic(size=len(task)) > 0
    X[:, 0] += task % 2
    y = np.where(np.concatenate([np.arange(size) < labels for size in sizes]), truth, np.nan)
    search, searching = KDTree.query, [0.0]

    def timed_search(*arguments: Any, **options: Any) -> Any:
        start, found = time.perf_counter(), search(*arguments, **options)
        searching[0] += time.perf_counter() - start
        return found

    KDTree.query = timed_search

    def work() -> tuple[float, float]:
        if method == "LabelSpreading":
            parts = ((X[task == t], np.nan_to_num(y[task == t], nan=-1)) for t in range(len(sizes)))
            fits = (LabelSpreading("knn", n_jobs=-1).fit(*part) for part in parts)
            scores = np.concatenate([fit.label_distributions_[:, 1] for fit in fits])
        else:
            scores = getattr(estimators, method)().fit(X, y, task).label_distributions_[:, 1]
        scored = np.flatnonzero(np.isnan(y))[::7]
        return roc_auc_score(truth[scored], scores[scored]), searching[0]

    return work


def _measure(method: str, sizes: Sequence[int], labels: int, warm: bool = False) -> Measured:
    found = isolated(_workload, method, sizes, labels, warm=warm)
    require(found.answer[0] > 0.6, f"{method} scored {found.answer[0]:.3f}")
    return found


def rows() -> Iterator[tuple[str, str]]:
    peer = _measure("LabelSpreading", [50_000] * 20, 100)
    yield "LabelSpreading, 20 tasks of 50,000 rows", f"{peer}; AUC {peer.answer[0]:.3f}"
    for method in MODELS:
        small, large = (_measure(method, [n] * 20, 100, warm=n == 5000) for n in (5000, 50_000))
        growth = (large.cold - large.answer[1]) / (small.cold - small.answer[1])
        yield f"{method}, 20 tasks of 5,000 rows", str(small)
        yield (
            f"{method}, 20 tasks of 50,000 rows",
            f"{large}; AUC {large.answer[0]:.3f}; {large.cold / peer.cold:.2f} of LabelSpreading's "
            f"time. Against 5,000 rows: {large.gibibytes / small.gibibytes:.1f} times the memory, "
            f"and {growth:.1f} times the time without the walk's neighbour search",
        )


def tasks() -> Iterator[tuple[str, str]]:
    for method in MODELS:
        found = _measure(method, [100] * 2000, 10)
        yield f"{method}, 2,000 tasks of 100 rows", f"{found}; AUC {found.answer[0]:.3f}"


def labels() -> Iterator[tuple[str, str]]:
    for count in (250, 1000):
        found = _measure("AdaptiveMTLClassifier", [count * 6 // 5] * 100, count)
        yield (
            f"AdaptiveMTLClassifier, {100 * count:,} labels in 100 tasks",
            f"{found}; AUC {found.answer[0]:.3f}",
        )


def unequal() -> Iterator[tuple[str, str]]:
    for method in MODELS:
        cases = ([20_000], [100] * 200, [20_000] + [100] * 200)
        one, many, both = (_measure(method, sizes, 20, warm=True) for sizes in cases)
        yield (
            f"{method}, one task of 20,000 rows and 200 of 100",
            f"{both}; {both.cold / (one.cold + many.cold):.2f} (cold) and "
            f"{both.warm / (one.warm + many.warm):.2f} (warm) of the two fitted apart",
        )

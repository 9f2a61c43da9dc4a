"""Many rows, tasks or labels, and unequal tasks, on simulated data with 9 features."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from experiments.bench.measure import Measured, isolated, require

MODELS = ("SSMTLClassifier", "AdaptiveMTLClassifier")


def _workload(method: str, sizes: Sequence[int], labels: int) -> Callable[[], float]:
    """Fit, and predict every row. The answer is the AUC."""
    from sklearn.metrics import roc_auc_score
    from sklearn.semi_supervised import LabelSpreading

    from ssmtl_jax import estimators

    rng, task = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    X, weights = rng.normal(size=(len(task), 9)), rng.normal(size=(2, 9))
    weights = weights[np.arange(len(sizes)) % 2] + 0.3 * rng.normal(size=(len(sizes), 9))
    truth = np.sum(X * weights[task], axis=1) + rng.logistic(size=len(task)) > 0
    X[:, 0] += task % 2
    y = np.where(np.concatenate([np.arange(size) < labels for size in sizes]), truth, np.nan)

    def work() -> float:
        if method == "LabelSpreading":
            parts = ((X[task == t], np.nan_to_num(y[task == t], nan=-1)) for t in range(len(sizes)))
            fits = (LabelSpreading("knn", n_jobs=-1).fit(*part) for part in parts)
            scores = np.concatenate([fit.label_distributions_[:, 1] for fit in fits])
        else:
            scores = getattr(estimators, method)().fit(X, y, task).label_distributions_[:, 1]
        scored = np.flatnonzero(np.isnan(y))[::7]
        return roc_auc_score(truth[scored], scores[scored])

    return work


def _measure(method: str, sizes: Sequence[int], labels: int, warm: bool = False) -> Measured:
    found = isolated(_workload, method, sizes, labels, warm=warm)
    require(found.answer > 0.6, f"{method} scored {found.answer:.3f}")
    return found


def rows() -> Iterator[tuple[str, str]]:
    peer = _measure("LabelSpreading", [50_000] * 20, 100)
    yield "LabelSpreading, 20 tasks of 50,000 rows", f"{peer}; AUC {peer.answer:.3f}"
    for method in MODELS:
        small, large = (_measure(method, [n] * 20, 100, warm=n == 5000) for n in (5000, 50_000))
        yield f"{method}, 20 tasks of 5,000 rows", str(small)
        yield (
            f"{method}, 20 tasks of 50,000 rows",
            f"{large}; AUC {large.answer:.3f}; {large.cold / peer.cold:.2f} of the peer's time",
        )


def tasks() -> Iterator[tuple[str, str]]:
    for method in MODELS:
        found = _measure(method, [100] * 2000, 10)
        yield f"{method}, 2,000 tasks of 100 rows", f"{found}; AUC {found.answer:.3f}"


def labels() -> Iterator[tuple[str, str]]:
    for count in (250, 1000):
        found = _measure("AdaptiveMTLClassifier", [count * 6 // 5] * 100, count)
        yield (
            f"AdaptiveMTLClassifier, {100 * count:,} labels in 100 tasks",
            f"{found}; AUC {found.answer:.3f}",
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


def _draws(labels: int, num_groupings: int) -> Callable[[], float]:
    """The answer is the share of the draws that lie in the model's own 90% intervals."""
    from ssmtl_jax.estimators import AdaptiveMTLRegressor

    rng = np.random.default_rng(0)
    groups, X = rng.integers([50, 300], size=(100_000, 2)), rng.normal(size=(100_000, 9))
    effects = rng.normal(size=(2, 300))[[0, 1], groups][:, :num_groupings].sum(axis=1)
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + effects / 2 + rng.normal(size=len(X)) / 2
    table = np.c_[groups[:, :num_groupings], X]
    model = AdaptiveMTLRegressor(task_column=list(range(num_groupings)))
    model.fit(table, np.where(np.arange(len(y)) < labels, y, np.nan))
    low, high = model.predict_interval(table[::50]).T[..., None]

    def work() -> float:
        drawn = model.predict_draws(table, count=200)[::50]
        return float(np.mean((low < drawn) & (drawn < high)))

    return work


def draws() -> Iterator[tuple[str, str]]:
    for solver, *case in (("exact", 800, 1), ("inducing", 3000, 1), ("iterative", 3000, 2)):
        found = isolated(_draws, *case, warm=False)
        require(0.87 < found.answer < 0.94, f"{found.answer:.1%} of the draws in 90% intervals")
        yield (
            f"200 joint draws of 100,000 rows, by the {solver} solver",
            f"{found}; {found.answer:.1%} inside the 90% intervals",
        )


def _group_means() -> Callable[[], float]:
    """The answer is the share of the groups whose 90% interval holds their mean."""
    from ssmtl_jax import explain
    from ssmtl_jax.estimators import AdaptiveMTLRegressor

    rng, task = np.random.default_rng(0), np.arange(1_000_000) % 200
    X = rng.normal(size=(len(task), 9))
    truth = np.sin(X[:, 0]) + X[:, 1] + rng.normal(size=200)[task] / 2 + rng.normal(size=len(X))
    y = np.where(np.arange(len(X)) < 800, truth, np.nan)
    model, means = AdaptiveMTLRegressor().fit(X, y, task), truth.reshape(-1, 200).mean(axis=0)

    def work() -> float:
        found = explain.group_means(model, X, y, task)
        return float(np.mean((found["low"] < means) & (means < found["high"])))

    return work


def group_means() -> Iterator[tuple[str, str]]:
    found = isolated(_group_means, warm=False)
    require(found.answer > 0.8, f"{found.answer:.1%} of the means in 90% intervals")
    yield "The means of 200 groups in a million rows", f"{found}; {found.answer:.1%} held"

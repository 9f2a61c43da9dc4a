"""The adaptive model on real tables beside its peers, on one row, on views and on Tox21."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from experiments.bench.measure import isolated, require, timed

_REPEATS = 300


def tables() -> Iterator[tuple[str, str]]:
    """Fit and predict one draw of each table. Ours is timed twice, and compiles the first time."""
    from experiments.compare.runner import measure
    from experiments.compare.suite import OURS
    from experiments.suites.tables import SUITE

    times = []
    for name, draw in SUITE.tuned.items():
        problem = draw(0, 0)
        cold, warm = measure(SUITE, OURS, problem), measure(SUITE, OURS, problem)
        others = [found for peer in SUITE.peers if (found := measure(SUITE, peer, problem))]
        typical = statistics.median(found["skill"] for found in others)
        require(warm["skill"] > typical - 0.1, f"a skill of {warm['skill']:.3f} on {name}")
        times.append((cold["seconds"], warm["seconds"], sum(found["seconds"] for found in others)))
        yield name, _beside_peers(*times[-1])
    yield f"All {len(times)} tables", _beside_peers(*np.sum(times, axis=0))


def _beside_peers(cold: float, warm: float, peers: float) -> str:
    return f"{cold:.1f} s cold, {warm:.1f} s warm; the peers together {peers:.1f} s"


def many_labels() -> Iterator[tuple[str, str]]:
    """A cold fit of 16,800 real labels, beside CatBoost's with its defaults."""
    for name in ("flights", "diamonds", "lecturers"):
        ours, peer = (isolated(_fit_many_labels, name, own, warm=False) for own in (True, False))
        require(ours.answer > peer.answer - 0.05, f"a skill of {ours.answer:.3f} on {name}")
        yield name, f"{ours}; skill {ours.answer:.3f}. CatBoost: {peer}; skill {peer.answer:.3f}"


def _fit_many_labels(name: str, is_ours: bool) -> Callable[[], float]:
    from catboost import CatBoostRegressor

    from experiments.suites.many_labels import SUITE
    from experiments.suites.tables import fit_adaptive

    table, labeled = SUITE.tuned[f"{name}, 70%"](0, 0)
    x = table.X.fillna(dict.fromkeys(table.text_columns, "")).assign(task_=table.task.astype(str))
    options = {"cat_features": [*table.text_columns, "task_"], "allow_writing_files": False}

    def work() -> float:
        predicted = np.zeros(len(x))
        if is_ours:
            model = fit_adaptive(table, labeled)
            predicted[~labeled] = model.predict(table.X[~labeled], table.task[~labeled])
        else:
            model = CatBoostRegressor(verbose=0, **options).fit(x[labeled], table.y[labeled])
            predicted[~labeled] = model.predict(x[~labeled])
        return table.skill(predicted, ~labeled)

    return work


def one_row() -> Iterator[tuple[str, str]]:
    """`predict_proba` on landmine. The calls alternate, so that both meet the same load."""
    from sklearn.ensemble import HistGradientBoostingClassifier

    from ssmtl_jax.datasets import load_landmine
    from ssmtl_jax.estimators import AdaptiveMTLClassifier

    data = load_landmine()
    X = np.c_[data.X, data.task]
    for count in (20, 140):
        labeled = data.draw_labeled(count)
        ours = AdaptiveMTLClassifier(task_column=X.shape[1] - 1)
        ours.fit(X, np.where(labeled, data.y, np.nan))
        peer = HistGradientBoostingClassifier(random_state=0).fit(X[labeled], data.y[labeled])
        alone = ours.predict_proba(X[:1])
        require(np.allclose(alone, ours.label_distributions_[:1], atol=1e-3), "one row's chances")
        times = [
            [timed(partial(model.predict_proba, row[None]))[1] for model in (ours, peer)]
            for row in X[:_REPEATS]
        ]
        own, theirs = 1000 * np.median(times, axis=0)
        yield (
            f"One row of landmine, {count} labels a task",
            f"{own:.2f} ms; HistGradientBoostingClassifier {theirs:.2f} ms",
        )


def _fit_views(name: str) -> Callable[[], float]:
    from experiments.notam2 import baselines, cases
    from experiments.suites import views

    case = cases.CASES[name](0)
    return lambda: baselines.error(case, views.fit(case).value)


def views() -> Iterator[tuple[str, str]]:
    """Fit and predict the first draw of NOTAM²'s problems, beside NOTAM²'s default fit."""
    from experiments.bench.sampler import default_fit

    for name, score in (("planted", "RMSE"), ("webkb", "AUC"), ("mfeat", "AUC")):
        found, peer = isolated(_fit_views, name), isolated(default_fit, name, warm=False)
        yield (
            f"{name}, with views",
            f"{found}; {score} {found.answer:.3f}. NOTAM²: {peer}; {score} {peer.answer:.3f}",
        )


def _fit_tox21() -> Callable[[], float]:
    from experiments.suites.tox21 import mean_auc
    from ssmtl_jax.datasets import load_tox21
    from ssmtl_jax.estimators import AdaptiveMTLClassifier

    data = load_tox21()
    is_known = np.random.default_rng(0).random(data.y.shape) < 0.8

    def work() -> float:
        model = AdaptiveMTLClassifier().fit(data.X, np.where(is_known, data.y, np.nan))
        scores = np.column_stack([chances[:, 1] for chances in model.label_distributions_])
        return mean_auc(np.where(is_known, np.nan, data.y), scores)

    return work


def tox21() -> Iterator[tuple[str, str]]:
    """All molecules with 80% of their labels, and the AUC on the other cells."""
    found = isolated(_fit_tox21, warm=False)
    require(found.answer > 0.8, f"an AUC of {found.answer:.3f}")
    yield "Tox21, all molecules", f"{found}; AUC {found.answer:.3f}"

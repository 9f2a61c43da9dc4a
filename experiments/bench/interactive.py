"""What someone in a notebook waits for: a first fit, a labelling loop, many classes or series."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from experiments.bench.measure import isolated, require, timed

_TABLES = ("contraception", "star", "aggression")
_ROUNDS = 20
_BATCH = 5


def _table(name: str) -> tuple[Any, np.ndarray]:
    from experiments.suites.tables import cases

    table = cases.load(cases.TUNED[name])
    return table, table.draw(0, 0).copy()


def _first_fit(name: str) -> Callable[[], float]:
    from experiments.suites.tables import fit_adaptive, peers

    table, labeled = _table(name)

    def work() -> float:
        model = fit_adaptive(table, labeled)
        return table.skill(peers.output(model, table, table.X, table.task), ~labeled)

    return work


def first_tables() -> Iterator[tuple[str, str]]:
    for name in _TABLES:
        found = isolated(_first_fit, name)
        require(found.answer > 0, f"a skill of {found.answer:.3f} on {name}")
        yield f"Fit and predict {name}", f"{found}; skill {found.answer:.3f}"


def _label_in_rounds(model: Any, X: Any, y: np.ndarray, task: Any, labeled: np.ndarray) -> None:
    ids = np.arange(len(y))
    for _ in range(_ROUNDS):
        picked = model.suggest(X, task, count=_BATCH, row_ids=ids)
        labeled[picked] = True
        rows = X.iloc[picked] if hasattr(X, "iloc") else X[picked]
        model.update(rows, y[picked], None if task is None else task[picked], row_ids=picked)


def _rounds(name: str) -> Callable[[], tuple[float, float, float]]:
    """The answer is the seconds of the rounds alone, the skill after them, and a fresh fit's."""
    from sklearn.base import clone

    from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

    model: Any = AdaptiveMTLClassifier()
    if name == "clumps":
        X, y, labeled = _clumps(10, 2000, 2)
        task = None
    else:
        table, labeled = _table(name)
        X, y, task = table.X, table.y, table.task
        model = model if table.has_classes else AdaptiveMTLRegressor()

    def fitted(model: Any) -> Any:
        return model.fit(X, np.where(labeled, y, np.nan), task, row_ids=np.arange(len(y)))

    def skill(model: Any) -> float:
        if name == "clumps":
            return float(np.mean((model.predict(X) == y)[~labeled]))
        predict = model.predict_proba if table.has_classes else model.predict
        return table.skill(predict(X, task), ~labeled)

    def work() -> tuple[float, float, float]:
        seconds = timed(lambda: _label_in_rounds(model, X, y, task, labeled))[1]
        return seconds, skill(model), skill(fitted(clone(model)))

    fitted(model)
    return work


def rounds() -> Iterator[tuple[str, str]]:
    """After a first fit, which is not timed. The rounds' own compiling is."""
    for name in (*_TABLES, "clumps"):
        seconds, updated, fresh = isolated(_rounds, name, warm=False).answer
        require(updated > fresh - 0.015, f"{updated:.3f} after updates and {fresh:.3f} afresh")
        yield (
            f"A round of suggest and update on {name}",
            f"{seconds / _ROUNDS:.2f} s; then {updated:.3f}, and a fresh fit {fresh:.3f}",
        )


def _clumps(num_classes: int, num_rows: int, labels: int) -> tuple[np.ndarray, ...]:
    """Simulated embeddings: 384 columns, of which 32 directions tell the classes apart."""
    rng, y = np.random.default_rng(0), np.arange(num_rows) % num_classes
    hidden = rng.normal(size=(num_classes, 32))[y] + rng.normal(size=(num_rows, 32))
    X = hidden @ rng.normal(size=(32, 384)) + 4 * rng.normal(size=(num_rows, 384))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    return X.astype(np.float32), y, np.arange(num_rows) < labels * num_classes


def _classes(*sizes: int) -> Callable[[], float]:
    from ssmtl_jax.estimators import AdaptiveMTLClassifier

    X, y, labeled = _clumps(*sizes)

    def work() -> float:
        model = AdaptiveMTLClassifier().fit(X, np.where(labeled, y, np.nan))
        return float(np.mean(model.predict(X[~labeled]) == y[~labeled]))

    return work


def classes() -> Iterator[tuple[str, str]]:
    from sklearn.linear_model import LogisticRegression

    for sizes in ((26, 3334, 5), (300, 9000, 10)):
        found, (X, y, labeled) = isolated(_classes, *sizes), _clumps(*sizes)
        probe = LogisticRegression(C=10).fit(X[labeled], y[labeled])
        peer = probe.score(X[~labeled], y[~labeled])
        require(found.answer > peer / 2, f"an accuracy of {found.answer:.3f}")
        yield (
            f"{sizes[0]} classes with {sizes[2]} labels each, among {sizes[1]:,} rows",
            f"{found}; accuracy {found.answer:.3f}, and a logistic probe's {peer:.3f}",
        )


def _long_panel() -> Callable[[], tuple[float, float]]:
    """The answer is our error, and that of repeating the last week."""
    import pandas as pd

    from ssmtl_jax.estimators import AdaptiveMTLRegressor

    rng, day = np.random.default_rng(0), np.arange(514)
    levels, weekends = rng.normal([50, 4], [10, 1], (200, 2)).T[..., None]
    y = levels + 0.3 * rng.normal(size=(200, 514)).cumsum(axis=1) + weekends * (day % 7 >= 5)
    y += rng.normal(size=y.shape)
    dates = pd.Timestamp("2020") + pd.to_timedelta(np.tile(day, 200), "D")
    X, is_past = (
        pd.DataFrame({"series": np.repeat(range(200), 514), "date": dates}),
        np.tile(day < 500, 200),
    )

    def work() -> tuple[float, float]:
        model = AdaptiveMTLRegressor(task_column="series").fit(
            X, np.where(is_past, y.ravel(), np.nan)
        )
        forecasts = model.predict(X[~is_past]).reshape(200, -1), np.tile(y[:, 493:500], 2)
        ours, naive = (float(np.sqrt(np.mean((own - y[:, 500:]) ** 2))) for own in forecasts)
        return ours, naive

    return work


def long_panel() -> Iterator[tuple[str, str]]:
    found = isolated(_long_panel, warm=False)
    ours, naive = found.answer
    require(ours < naive, f"an RMSE of {ours:.2f}, where repeating the last week has {naive:.2f}")
    yield (
        "200 simulated series of 500 days",
        f"{found}; RMSE {ours:.2f}, and last week's {naive:.2f}",
    )

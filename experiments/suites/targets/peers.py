"""What a statistician would try on such targets. Each gives means, and quantiles at `LEVELS`."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import linalg, stats

from experiments.suites.targets.cases import Case

LEVELS = np.arange(1, 20) / 20
Forecast = tuple[np.ndarray, np.ndarray]


def design(case: Case, rows: np.ndarray, in_logs: bool) -> np.ndarray:
    """Independent columns. On a log scale, those that are positive and skewed are logged too."""
    table = case.table
    numbers = table.X.drop(columns=table.text_columns).astype(float)
    is_logged = (numbers.min() > 0) & (numbers.skew() > 1) & in_logs
    frame = table.X.assign(**{name: np.log(numbers[name]) for name in numbers.columns[is_logged]})
    x = np.c_[np.ones(len(frame)), type(table)(table.source, frame, table.y, table.task).coded]
    _, triangle, order = linalg.qr(x[rows], mode="economic", pivoting=True)
    return x[:, order[np.abs(triangle.diagonal()) > 1e-6]]


def mixed_model(x: np.ndarray, y: np.ndarray, task: np.ndarray, rows: np.ndarray) -> Forecast:
    """With a random intercept: each row's mean and deviation, the coefficients' doubt included."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    with warnings.catch_warnings(action="ignore"):
        fit = MixedLM(y[rows], x[rows], task[rows]).fit(method=["powell"])
    between, counts = float(np.ravel(fit.cov_re)[0]), np.bincount(task, rows)
    shrinkage = between / (fit.scale + counts * between)
    sums = np.stack([np.bincount(task[rows], own, len(counts)) for own in np.c_[y, x][rows].T], 1)
    left = x - (shrinkage[:, None] * sums[:, 1:])[task]
    # That of generalized least squares: statsmodels' own can be negative if `between` is zero.
    precision = x[rows].T @ x[rows] - (shrinkage * sums[:, 1:].T) @ sums[:, 1:]
    doubt = fit.scale * np.sum(left * np.linalg.solve(precision, left.T).T, axis=1)
    mean = left @ fit.fe_params + (shrinkage * sums[:, 0])[task]
    return mean, np.sqrt(fit.scale * (1 + shrinkage[task]) + doubt)


def mixed(case: Case) -> Forecast:
    x = design(case, case.labeled, False)
    mean, deviation = mixed_model(x, case.given, case.table.task, case.labeled)
    return mean, mean[:, None] + deviation[:, None] * stats.norm.ppf(LEVELS)


def log_mixed(case: Case) -> Forecast | None:
    """With zeros among the labels, it is the two-part log-normal model."""
    from sklearn.linear_model import LogisticRegressionCV

    if np.nanmin(case.given) < 0:
        return None
    rows, task = case.given > 0, case.table.task
    x, chance = design(case, rows, True), np.ones(len(task))
    mean, deviation = mixed_model(x, np.log(np.where(rows, case.given, 1)), task, rows)
    if (case.given == 0).sum() >= 5:
        with_tasks = np.c_[x, np.eye(task.max() + 1)[task]]
        with warnings.catch_warnings(action="ignore"):
            occurs = LogisticRegressionCV(Cs=8, scoring="neg_log_loss")
            occurs.fit(with_tasks[case.labeled], rows[case.labeled])
        chance = occurs.predict_proba(with_tasks)[:, 1]
    scores = stats.norm.ppf((1 - (1 - LEVELS) / chance[:, None]).clip(0))
    return chance * np.exp(mean + deviation**2 / 2), np.exp(
        mean[:, None] + deviation[:, None] * scores
    )


def poisson(case: Case) -> Forecast | None:
    """A Poisson GLM's means, times the labels' own ratios to them."""
    from sklearn.linear_model import PoissonRegressor
    from sklearn.model_selection import GridSearchCV

    if np.nanmin(case.given) < 0:
        return None
    rows, task, unit = case.labeled, case.table.task, np.nanmean(case.given)
    x = np.c_[design(case, rows, True), np.eye(task.max() + 1)[task]]
    with warnings.catch_warnings(action="ignore"):
        search = GridSearchCV(PoissonRegressor(), {"alpha": [1e-3, 0.01, 0.1, 1]}, cv=4)
        mean = unit * search.fit(x[rows], case.given[rows] / unit).predict(x)
    return mean, np.outer(mean, np.quantile((case.given / mean)[rows], LEVELS))


def robust(case: Case) -> Forecast:
    """Tukey's biweight, on the logarithm if there is one; then a mixed model without outliers."""
    from statsmodels.robust import norms, robust_linear_model

    rows, in_logs = case.labeled.copy(), np.nanmin(case.given) > 0
    x, y = design(case, rows, in_logs), np.log(case.given) if in_logs else case.given
    with warnings.catch_warnings(action="ignore"):
        kept = robust_linear_model.RLM(y[rows], x[rows], norms.TukeyBiweight()).fit().weights > 0
    rows[rows] = kept if kept.mean() > 0.9 else True
    mean, deviation = mixed_model(design(case, rows, in_logs), y, case.table.task, rows)
    quantiles = mean[:, None] + deviation[:, None] * stats.norm.ppf(LEVELS)
    return (np.exp(mean + deviation**2 / 2), np.exp(quantiles)) if in_logs else (mean, quantiles)


def boosted(case: Case) -> Forecast:
    """GPBoost, on the logarithm if it can be taken, with the spread of its out-of-fold errors."""
    import gpboost

    x, task, in_logs = case.table.coded, case.table.task, np.nanmin(case.given) > 0
    y, rows = np.log(case.given) if in_logs else case.given, np.flatnonzero(case.labeled)
    settings = {"learning_rate": 0.05, "max_depth": 3, "min_data_in_leaf": 5, "verbose": -1}

    def predictions(train: np.ndarray, asked: np.ndarray, rounds: tuple[int, ...]) -> np.ndarray:
        data = gpboost.Dataset(x[train], (y[train] - y[rows].mean()) / y[rows].std())
        effects = gpboost.GPModel(group_data=task[train])
        model = gpboost.train(settings, data, gp_model=effects, num_boost_round=max(rounds))
        options = {"data": x[asked], "group_data_pred": task[asked]}
        found = [model.predict(**options, num_iteration=n)["response_mean"] for n in rounds]
        return y[rows].mean() + y[rows].std() * np.array(found)

    tried, folds = (10, 30, 100, 200), [rows[k::3] for k in range(3)]
    errors = np.hstack([y[own] - predictions(np.setdiff1d(rows, own), own, tried) for own in folds])
    best = int(np.abs(errors).mean(axis=1).argmin())
    mean = predictions(rows, np.arange(len(y)), tried[best : best + 1])[0]
    quantiles = mean[:, None] + np.quantile(errors[best], LEVELS)
    return (
        (np.exp(mean) * np.exp(errors[best]).mean(), np.exp(quantiles))
        if in_logs
        else (mean, quantiles)
    )


PEERS: dict[str, Callable[[Case], Forecast | None]] = {
    "mixed": mixed,
    "log mixed": log_mixed,
    "Poisson": poisson,
    "robust": robust,
    "GPBoost": boosted,
}

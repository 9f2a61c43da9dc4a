"""Each method maps a table and its labeled rows to means, or to probabilities, for all rows."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.model_selection import GridSearchCV, KFold

from experiments.suites.tables.cases import Table

_FOLDS = KFold(4, shuffle=True, random_state=0)


def _with_indicators(table: Table) -> np.ndarray:
    return np.c_[table.coded, np.eye(table.task.max() + 1)[table.task]]


def output(model: Any, table: Table, *arguments: Any) -> np.ndarray:
    if not table.has_classes:
        return model.predict(*arguments)
    return model.predict_proba(*arguments) @ np.eye(table.y.max() + 1)[model.classes_.astype(int)]


def linear(table: Table, labeled: np.ndarray) -> np.ndarray:
    """Ridge, Poisson or logistic regression with task indicators, tuned by cross-validation."""
    x, strengths = _with_indicators(table), np.logspace(-1.5, 3, 10)
    if table.source.kind == "real":
        model = linear_model.RidgeCV(strengths)
    elif table.source.kind == "count":
        grid = {"alpha": strengths / labeled.sum()}
        scoring = "neg_mean_poisson_deviance"
        model = GridSearchCV(linear_model.PoissonRegressor(), grid, scoring=scoring, cv=_FOLDS)
    else:
        logistic = linear_model.LogisticRegression(max_iter=300)
        model = GridSearchCV(logistic, {"C": 1 / strengths}, scoring="neg_log_loss", cv=_FOLDS)
    with warnings.catch_warnings(action="ignore"):
        predicted = output(model.fit(x[labeled], table.y[labeled]), table, x)
    # One far-out row would otherwise decide the Poisson model's score.
    return predicted.clip(max=table.y[labeled].max()) if table.source.kind == "count" else predicted


def trees(table: Table, labeled: np.ndarray) -> np.ndarray:
    """Extra trees, with the leaves' size and the share of columns chosen out of bag."""
    x, y = _with_indicators(table), table.y[labeled]
    forest = ensemble.ExtraTreesClassifier if table.has_classes else ensemble.ExtraTreesRegressor

    def fit(count: int, leaf: int, share: float) -> Any:
        options = {"min_samples_leaf": leaf, "max_features": share, "random_state": 0}
        return forest(count, bootstrap=True, oob_score=True, **options).fit(x[labeled], y)

    def out_of_bag(settings: tuple[int, float]) -> float:
        model = fit(60, *settings)
        if table.has_classes:
            predicted = np.zeros((len(x), table.y.max() + 1))
            predicted[np.ix_(labeled, model.classes_)] = model.oob_decision_function_
        else:
            predicted = np.zeros(len(x))
            predicted[labeled] = model.oob_prediction_
        return table.skill(predicted, labeled)

    best = max(((leaf, share) for leaf in (1, 3, 8) for share in (0.3, 0.8)), key=out_of_bag)
    return output(fit(300, *best), table, x)


def catboost(table: Table, labeled: np.ndarray) -> np.ndarray:
    """With its own handling of categories and blanks. It stops early on a fifth of the labels,
    and is then fitted to all of them for that many rounds."""
    import catboost

    x = table.X.fillna(dict.fromkeys(table.text_columns, "")).assign(task_=table.task.astype(str))
    rows, y = np.flatnonzero(labeled), table.y
    if table.source.kind == "real":
        y = y - y[rows].mean()
    elif table.source.kind == "count":
        y = y / y[rows].mean()  # Its Poisson loss starts from a rate of one.
    train, check = (rows[part] for part in next(KFold(5, shuffle=True, random_state=0).split(rows)))
    if table.has_classes:
        check = check[
            np.isin(y[check], y[train])
        ]  # It refuses to score a class that it has not met.
    loss = {"real": "RMSE", "count": "Poisson", "binary": "Logloss"}.get(
        table.source.kind, "MultiClass"
    )
    kind = catboost.CatBoostClassifier if table.has_classes else catboost.CatBoostRegressor
    options = {"loss_function": loss, "cat_features": [*table.text_columns, "task_"], "verbose": 0}
    options |= {"learning_rate": 0.05, "one_hot_max_size": 16, "allow_writing_files": False}
    probe = kind(1000, early_stopping_rounds=50, **options)
    probe.fit(x.iloc[train], y[train], eval_set=(x.iloc[check], y[check]))
    predicted = output(kind(probe.tree_count_, **options).fit(x.iloc[rows], y[rows]), table, x)
    if table.has_classes:
        return predicted
    mean = table.y[rows].mean()
    return predicted + mean if table.source.kind == "real" else predicted * mean


def gpboost(table: Table, labeled: np.ndarray) -> np.ndarray | None:
    """Boosted trees with a random intercept for the task; depth and rounds by early stopping."""
    import gpboost

    names = {"real": "gaussian", "count": "negative_binomial", "binary": "bernoulli_logit"}
    if table.source.kind not in names:
        return None  # It has no likelihood for several classes.
    rows, x, y = np.flatnonzero(labeled), table.coded, table.y.astype(float)
    centre, scale = (y[rows].mean(), y[rows].std()) if table.source.kind == "real" else (0, 1)
    y = (y - centre) / scale
    train, check = (rows[part] for part in next(KFold(5, shuffle=True, random_state=0).split(rows)))

    def boost(rows: np.ndarray, depth: int, rounds: int, is_probe: bool) -> Any:
        effects = gpboost.GPModel(group_data=table.task[rows], likelihood=names[table.source.kind])
        settings: dict[str, Any] = {
            "learning_rate": 0.05,
            "max_depth": depth,
            "min_data_in_leaf": 5,
            "verbose": -1,
        }
        # Stop early on what is scored. Without the line search, boosting is far from done by then.
        settings |= {"line_search_step_length": True}
        settings |= {} if table.source.kind == "count" else {"metric": "mse"}
        data, options = gpboost.Dataset(x[rows], y[rows]), {}
        if is_probe:
            effects.set_prediction_data(group_data_pred=table.task[check])
            held_out = gpboost.Dataset(x[check], y[check], reference=data)
            options = {"valid_sets": held_out, "early_stopping_rounds": 25, "verbose_eval": False}
        return gpboost.train(settings, data, rounds, gp_model=effects, **options)

    probes = {depth: boost(train, depth, 600, True) for depth in (1, 3, 6)}
    depth = min(probes, key=lambda d: min(probes[d].best_score["valid_0"].values()))
    model = boost(rows, depth, probes[depth].best_iteration, False)
    mean = model.predict(x, group_data_pred=table.task, pred_latent=False)["response_mean"]
    return np.c_[1 - mean, mean] if table.has_classes else centre + scale * mean


PEERS: dict[str, Callable[[Table, np.ndarray], np.ndarray | None]] = {
    "linear": linear,
    "trees": trees,
    "CatBoost": catboost,
    "GPBoost": gpboost,
}

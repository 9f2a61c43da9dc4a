"""The adaptive model with and without views, on the draws of NOTAM²'s experiments."""

from typing import Any

import numpy as np

from experiments.notam2 import baselines, cases
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

SCORES = {"planted": "RMSE", "planted-missing": "RMSE", "webkb": "AUC", "mfeat": "AUC"}


def fit(case: cases.Case, views: Any) -> tuple[Any, np.ndarray]:
    """The model, and its means or its probabilities of the second class."""
    X, task = case.data.X, case.data.task
    if case.is_binary:
        classifier = AdaptiveMTLClassifier(views=views).fit(X, case.y, task)
        return classifier, classifier.label_distributions_[:, 1]
    regressor = AdaptiveMTLRegressor(views=views).fit(X, case.y, task)
    return regressor, regressor.predict(X, task)


def study(name: str, trial: int, seed: int) -> dict[str, float]:
    case = cases.CASES[name](1000 * seed + trial)
    (model, predictions), data = fit(case, case.data.views), case.data
    weights = dict(zip(model.views_, model.view_weights_, strict=True))
    found = {
        "with views": baselines.error(case, predictions),
        "without": baselines.error(case, fit(case, None)[1]),
        "the noise view's weight": weights.pop("noise"),
        "the others' mean weight": np.mean(list(weights.values())),
    }
    if name == "planted-missing":
        low, high = model.predict_interval(data.X, data.task).T
        is_inside, lacks_view = (low <= data.y) & (data.y <= high), np.isnan(data.X).any(axis=1)
        found["covered, lacking a view"] = is_inside[~case.labeled & lacks_view].mean()
        found["covered, complete"] = is_inside[~case.labeled & ~lacks_view].mean()
    return {key: float(value) for key, value in found.items()}

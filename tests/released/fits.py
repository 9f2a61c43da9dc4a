"""One small fit of each estimator, by which to list its fitted attributes."""

import warnings

import numpy as np
import pandas as pd

from ssmtl_jax import estimators

SHORT = {"num_chains": 1, "num_warmup": 15, "num_samples": 16, "truncation": 3}


def fit_each():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    y, task = np.where(np.arange(30) < 14, X.a > 0, np.nan), np.arange(30) % 2
    models = [
        estimators.AdaptiveMTLClassifier(),
        estimators.SSMTLClassifier(),
        estimators.SSMTLClassifier(basis="linear"),
        estimators.NOTAM2Classifier(atoms="isotropic", **SHORT),
        estimators.NOTAM2Regressor(atoms="isotropic", **SHORT),
    ]
    with warnings.catch_warnings(action="ignore"):
        return [model.fit(X, y, task) for model in models]

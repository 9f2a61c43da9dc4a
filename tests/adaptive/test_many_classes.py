"""Dozens of classes, under each solver. Those that factor a matrix do so once for all."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import ssmtl_jax as sj
from ssmtl_jax.adaptive import additive
from ssmtl_jax.estimators import AdaptiveMTLClassifier

RNG = np.random.default_rng(0)
CENTRES, ROWS = 1.3 * RNG.normal(size=(40, 12)), np.arange(1200)
Y = ROWS % 40
X = np.c_[ROWS // 40 % 2, ROWS // 80 % 3, CENTRES[Y] + RNG.normal(size=(1200, 12))]
BAYES = softmax(-((X[:, None, 2:] - CENTRES) ** 2).sum(axis=2) / 2, axis=1)
FEW_EXACT = additive.Config(max_exact_labels=128, iterative_steps=4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "settings"),
    [
        ("Exact", {"task_column": 0}),
        ("Inducing", {"task_column": 0, "config": FEW_EXACT}),
        ("Iterative", {"task_column": [0, 1], "config": FEW_EXACT}),
    ],
)
def test_many_classes_are_accurate_and_calibrated(solver, settings, tmp_path):
    model = AdaptiveMTLClassifier(**settings).fit(X, np.where(ROWS < 400, Y, np.nan))
    assert type(model.model_.problem.solver).__name__ == solver
    # Only least squares gives all classes one precision.
    precision = model.model_.members[0].member.sites.precision
    assert len(precision) == (1 if solver == "Inducing" else 40)
    chances = model.predict_proba(X[400:])
    accuracy = np.mean(chances.argmax(axis=1) == Y[400:])
    assert accuracy > np.mean(BAYES.argmax(axis=1) == Y) - 0.1
    assert abs(chances.max(axis=1).mean() - accuracy) < 0.08

    sj.save(model, tmp_path / "model")
    assert_allclose(sj.load(tmp_path / "model").predict_proba(X[400:]), chances, atol=1e-4)
    draws = model.predictor().sample(jax.random.key(0), *model.encode(X[400:420]), 200)
    assert np.abs(draws.mean(axis=0) - chances[:20]).max() < 0.15
    picked = model.suggest(X, count=3)
    assert picked.min() >= 400
    assert model.update(X[picked], Y[picked]).model_.labeled.num_rows == 403

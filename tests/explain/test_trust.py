import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ssmtl_jax import explain
from ssmtl_jax.adaptive import additive
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor
from ssmtl_jax.explain.calculations import leaving_out

pytestmark = pytest.mark.usefixtures("optimized")

RNG = np.random.default_rng(0)
X, TASK, NOISE = RNG.normal(size=(1200, 4)), np.arange(1200) % 12, RNG.normal(size=1200)
IS_LABELED = np.arange(1200) < 120


def fit(y, task=TASK, **settings):
    return AdaptiveMTLRegressor(**settings).fit(X, np.where(IS_LABELED, y, np.nan), task)


def test_left_out_predictions_are_an_exact_gaussian_processs():
    model = fit(X[:, 0] + NOISE / 2, target=additive.Gaussian()).model_
    ((member, *_),), folds = model.members, leaving_out._folds(model.problem)
    labels = model.problem.labels(np.arange(120), member.like_labels)
    centre, scale, noise = member.family.centre, member.family.scale, member.family.inner.log_noise
    kernel = scale**2 * np.asarray(member.covariance(labels.rows, labels.rows), float)
    found = leaving_out.leave_out(model).expected[:, 0]
    for out, rest in ((folds == fold, folds != fold) for fold in range(10)):
        noisy = kernel[rest][:, rest] + np.exp(2 * noise) * np.eye(rest.sum())
        exact = centre + kernel[out][:, rest] @ np.linalg.solve(noisy, labels.y[rest] - centre)
        assert_allclose(found[out], exact, atol=5e-3)


@pytest.mark.slow
def test_the_report_foresees_the_score_and_finds_what_was_planted():
    y = X @ [1, -1, 0.5, 0] + TASK / 4 + NOISE / 2
    model = fit(y + 5 * np.isin(np.arange(1200), [7, 50]))
    table, task = X.copy(), np.where(np.arange(1200) < 1190, TASK, 99)
    table[500, 0] = 40
    found = explain.report(model, table, task)
    assert {*found.suspects["row"][:2]} == {7, 50}
    assert found.unfamiliar_rows["row"][0] == 500
    assert found.unfamiliar_rows.num_rows < 12
    assert found.unfamiliar_tasks["task"].tolist() == [99]
    assert {*found.by_task["task"][:2]} == {7, 2}
    assert "Sharing helps" in repr(found)
    assert "The tasks differ" in found._repr_html_()

    model = fit(y)
    found = explain.report(model, compare=False)
    skill = 1 - np.mean((model.predict(X, TASK) - y)[120:] ** 2) / y[120:].var()
    assert found.scores["low"][0] < skill < found.scores["high"][0] < found.scores["low"][0] + 0.1
    assert_allclose(found.calibration["observed"], found.calibration["stated"], atol=0.1)


@pytest.mark.slow
def test_it_says_so_where_sharing_does_not_help_or_nothing_is_learnt():
    rules = np.linalg.qr(np.random.default_rng(1).normal(size=(4, 4)))[0]
    found = explain.report(fit(np.sum(X * rules[TASK % 4], axis=1) + NOISE / 3, TASK % 4))
    assert "Sharing does not clearly help" in repr(found)
    assert found.scores["lead_low"][2] > 0.3
    assert "not clearly better than a constant" in repr(explain.report(fit(NOISE), compare=False))


def test_a_classifiers_suspects_have_the_users_ids_and_classes():
    frame = pd.DataFrame(X[:120]).rename(columns=str).assign(id=[f"r{k}" for k in range(120)])
    wrong = X[:120, 0].argmax()
    y = np.where((X[:120, 0] > 0) & (np.arange(120) != wrong), "up", "down")
    model = AdaptiveMTLClassifier(id_column="id").fit(frame, y)
    first = pd.DataFrame(explain.report(model, frame[::-1]).suspects).iloc[0]
    assert [*first[["row", "id", "label", "expected"]]] == [119 - wrong, f"r{wrong}", "down", "up"]

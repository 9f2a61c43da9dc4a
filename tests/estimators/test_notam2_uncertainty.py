"""One table with every trouble: a noisy task, levels far apart, missing views and categories."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ssmtl_jax as sj
from experiments.notam2 import uncertainty
from ssmtl_jax.estimators import NOTAM2Regressor

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

RNG = np.random.default_rng(0)
SITE = np.repeat(np.arange(6), 200)
X = RNG.normal(size=(1200, 3))
KIND = RNG.choice(["red", "green", "blue"], 1200)
NOISE = np.where(SITE == 0, 1.2, 0.3) * RNG.normal(size=1200)
Y = X[:, 0] + X[:, 1] + (KIND == "red") + np.where(SITE % 2, 10, -10) + NOISE
LACKS = RNG.random(1200) < 0.2
TABLE = pd.DataFrame(
    {
        "site": SITE,
        "a": np.where(LACKS, np.nan, X[:, 0]),
        "b": np.where(LACKS, np.nan, X[:, 1]),
        "like a": X[:, 0] + 0.05 * X[:, 2],
        "kind": KIND,
        "in no view": Y,
    }
)
LABELS = np.where(np.arange(1200) % 200 < 25, Y, np.nan)
IS_NEW = SITE == 5


@pytest.fixture(scope="module")
def fitted(optimized):
    model = NOTAM2Regressor(
        [["a", "b"], ["like a", "kind"]],
        task_column="site",
        atoms="isotropic",
        num_chains=1,
        num_warmup=100,
        num_samples=200,
    )
    return model.fit(TABLE[~IS_NEW], LABELS[~IS_NEW])


def coverage(model, rows):
    low, high = model.predict_interval(TABLE[rows]).T
    return np.mean((low < Y[rows]) & (Y[rows] < high))


def error(model, rows):
    return np.sqrt(np.mean((model.predict(TABLE[rows]) - Y[rows]) ** 2))


def test_intervals_hold_with_and_without_the_view_and_in_the_noisy_task(fitted):
    quiet = (SITE > 0) & ~IS_NEW
    for rows in (quiet & LACKS, quiet & ~LACKS, SITE == 0):
        assert 0.8 < coverage(fitted, rows) < 0.97
    noise = fitted.draws_[0].task_noise_scale.mean(axis=(0, 1))
    assert noise[0] > 2 * noise[1:].max()


def test_the_other_view_stands_in_and_categories_count(fitted):
    quiet = (SITE > 0) & ~IS_NEW
    assert error(fitted, quiet & LACKS) < 1.15  # 1.04 at best, and 1.45 with the view's mean.
    assert error(fitted, quiet & ~LACKS) < 0.38  # 0.56 without the category
    assert fitted.column_kinds_["kind"] == "category"
    rows = TABLE[:20].assign(kind="mauve", b=np.nan)
    assert_array_equal(fitted.predict(rows), fitted.predict(rows.assign(**{"in no view": 0.0})))
    assert np.isfinite(fitted.predict_interval(rows)).all()


def test_levels_do_not_hide_a_shared_rule(fitted):
    assert fitted.sharing_.min() > 0.7


def test_a_new_task_is_predicted_from_its_rows_and_then_its_labels(fitted, tmp_path):
    assert coverage(fitted, IS_NEW) > 0.8
    assert np.corrcoef(fitted.predict(TABLE[IS_NEW]), Y[IS_NEW])[0, 1] > 0.85
    model = copy.deepcopy(fitted).add_tasks(TABLE[IS_NEW], LABELS[IS_NEW])
    assert error(model, IS_NEW & ~LACKS) < 0.4
    assert 0.8 < coverage(model, IS_NEW) < 0.97
    assert model.sharing_.shape == (6, 6)
    assert_allclose(model.predict(TABLE[:50]), fitted.predict(TABLE[:50]))
    sj.save(model, tmp_path / "model")
    loaded, rows = sj.load(tmp_path / "model"), TABLE[::37]
    assert_array_equal(loaded.predict_interval(rows), model.predict_interval(rows))
    with pytest.raises(ValueError, match="already has the task 5"):
        loaded.add_tasks(TABLE[IS_NEW], LABELS[IS_NEW])


def test_probabilities_on_wide_counts_are_as_good_as_logistic_regressions():
    found = uncertainty.CHECKS["words"](0, 200)
    assert found["log loss"] < found["logistic regression's"] + 0.1
    assert abs(found["mean top probability"] - found["accuracy"]) < 0.15


@pytest.mark.parametrize("width", [4, 24], ids=["coefficient form", "row form"])
def test_a_task_of_equal_labels_leaves_the_others_their_noise(width, optimized):
    rng, task = np.random.default_rng(0), np.repeat(range(4), 60)
    x, labeled = rng.normal(size=(240, 24))[:, :width], np.arange(240) % 60 < 15
    y = np.where(task == 0, 3, x[:, 0] + 0.3 * rng.normal(size=240))
    chains = {"num_chains": 2, "num_warmup": 100, "num_samples": 200}
    model = NOTAM2Regressor(np.arange(width).reshape(2, -1).tolist(), atoms="isotropic", **chains)
    low, high = model.fit(x, np.where(labeled, y, np.nan), task).predict_interval(x, task).T
    assert model.diagnostics_[0].r_hat["predictions"] < 1.05
    assert np.mean(((low < y) & (y < high))[~labeled & (task > 0)]) > 0.8

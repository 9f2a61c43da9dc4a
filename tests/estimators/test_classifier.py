"""The adaptive classifier on tables as they come. Most fits have one shape, so one compilation."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.datasets import make_moons

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier
from tests.released import format_1

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG, ROWS = np.random.default_rng(0), 800
TABLE = pd.DataFrame(
    {
        "dose": RNG.normal(size=ROWS),
        "tree": RNG.choice(["oak", "ash", None], ROWS),
        "idle": np.where(RNG.random(ROWS) < 0.2, np.nan, RNG.normal(size=ROWS)),
        "site": np.arange(ROWS) % 4,
    }
)
LABELED, OAK = np.arange(ROWS) < 160, (TABLE.tree == "oak").to_numpy()
LATENT = 2 * TABLE.dose.to_numpy() + 2 * OAK - 0.7
LEVELS = ["low", "mid", "high"]
GRADES = np.array(LEVELS)[np.digitize(LATENT + RNG.logistic(size=ROWS), [-1, 1])]
CHANCES = np.diff(np.c_[np.zeros(ROWS), expit([-1, 1] - LATENT[:, None]), np.ones(ROWS)])


def fit(y=GRADES, table=TABLE, sample_weight=None, **options):
    model = AdaptiveMTLClassifier(task_column="site", **options)
    return model.fit(table, pd.Series(y).where(LABELED), sample_weight=sample_weight)


@pytest.fixture(scope="module")
def ordered():
    return fit(ordered=LEVELS)


def test_ordered_classes_get_their_true_chances(ordered):
    assert ordered.classes_.tolist() == ["high", "low", "mid"]
    assert ordered.column_kinds_ == {"dose": "number", "tree": "category", "idle": "number"}
    truth, bounds = CHANCES[:, [2, 0, 1]], ordered.predict_interval(TABLE)
    assert np.abs(ordered.predict_proba(TABLE) - truth).mean() < 0.06
    assert np.mean((bounds[..., 0] < truth) & (truth < bounds[..., 1])) > 0.85


def test_every_way_to_give_the_order_is_one_fit(ordered):
    y = np.where(LABELED, GRADES, None)
    for typed in (pd.Categorical(y, LEVELS, True), pl.Series(list(y), dtype=pl.Enum(LEVELS))):
        model = AdaptiveMTLClassifier(task_column="site").fit(TABLE, typed)
        assert_allclose(model.label_distributions_, ordered.label_distributions_, atol=1e-6)
    numbered = fit(pd.Categorical(GRADES, LEVELS).codes, ordered=True).label_distributions_
    assert_allclose(numbered[:, [2, 0, 1]], ordered.label_distributions_, atol=2e-3)
    backwards = fit(ordered=LEVELS[::-1]).label_distributions_
    assert_allclose(backwards, ordered.label_distributions_, atol=2e-3)


@pytest.mark.parametrize("wrong", [["low", "mid"], "low", 1, [*LEVELS, "low"]])
def test_an_order_that_is_not_the_classes_is_refused(wrong):
    with pytest.raises(ValueError, match="list each class once"):
        fit(ordered=wrong)


def test_unordered_classes_are_a_softmax_whatever_their_names():
    chances = softmax(np.c_[2 * TABLE.dose, -2 * TABLE.dose, 3 * OAK], axis=1)
    y = np.argmax(np.log(chances) + np.random.default_rng(1).gumbel(size=chances.shape), axis=1)
    model = fit(y)
    assert np.abs(model.label_distributions_ - chances).mean() < 0.07
    assert_allclose(fit(2 - y).label_distributions_[:, ::-1], model.label_distributions_, atol=0.02)
    plain = pd.Series(pd.Categorical(y))
    assert_array_equal(fit(plain).label_distributions_, model.label_distributions_)


def test_a_weight_of_two_is_two_labels():
    weighted = fit(sample_weight=1 + (np.arange(ROWS) < 8), ordered=LEVELS)
    doubled = fit(ordered=LEVELS).update(TABLE[:9], GRADES[:9], mode="add")
    doubled.update(TABLE[8:9], GRADES[8:9], mode="withdraw")  # It learns the hyperparameters again.
    assert_allclose(weighted.predict_proba(TABLE), doubled.predict_proba(TABLE), atol=0.01)
    assert weighted.model_.labeled.weights.sum() == 168


def test_a_candidate_scores_each_label_by_the_others(ordered):
    (candidate,), labeled = ordered.model_.candidates, ordered.model_.labeled
    fitted = sj.adaptive.predict(ordered.model_, labeled).probabilities
    with_its_own = np.log(fitted[np.arange(160), labeled.labels]).sum()
    assert 160 * np.log(1 / 3) < candidate.loo_log_likelihood < with_its_own


@pytest.mark.slow
def test_calibration_sharpens_clear_classes_and_leaves_noise_alone():
    def sharpness(y):
        return np.exp(fit(y).model_.members[0].calibration.log_sharpness)

    assert sharpness((LATENT > 0).astype(int)) > 1.2
    assert 0.8 < sharpness(np.random.default_rng(2).integers(2, size=ROWS)) < 1.1


@pytest.mark.slow
def test_a_model_from_format_1_keeps_its_manifold_when_updated(tmp_path):
    folder = Path(format_1.__file__).with_name("050e196")
    X, y, task = format_1.read_table(np.load(folder / "recorded.npz"), "moons")
    model, known = sj.load(folder / "moons-adaptive.ssmtl"), task != "new"
    truth, first = make_moons(200, random_state=0)[1], np.flatnonzero(~np.isnan(y))[:1]
    assert model.column_kinds_ == {0: "number", 1: "number"}
    sj.save(model.update(X[first], y[first], task[first]), tmp_path / "model")
    model = sj.load(tmp_path / "model")
    assert any(own["features"] == "manifold" and own["weight"] > 0.1 for own in model.candidates_)
    assert np.mean(model.predict(X[known], task[known]) == truth[known]) > 0.97

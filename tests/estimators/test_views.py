"""Views in the adaptive model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier, AdaptiveMTLRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG, ROWS = np.random.default_rng(0), 900
WHOLE = pd.DataFrame(RNG.normal(size=(ROWS, 6)), columns=list("abcdef"))
WHOLE = WHOLE.assign(kind=RNG.choice(["oak", "ash"], ROWS), site=np.arange(ROWS) % 6, note="unused")
Y = WHOLE.a - WHOLE.b + 0.5 * WHOLE.c + 0.5 * (WHOLE.kind == "oak") + 0.3 * RNG.normal(size=ROWS)
VIEWS = {"strong": ["a", "b"], "weak": ["c", "kind"], "noise": ["d", "e", "f"]}
LACKS_STRONG, LABELED = (RNG.random(ROWS) < 0.2) | (WHOLE.site == 5), np.arange(ROWS) < 120
TABLE = WHOLE.copy()
TABLE.loc[LACKS_STRONG, VIEWS["strong"]] = np.nan
TABLE.loc[RNG.random(ROWS) < 0.1, VIEWS["weak"]] = None


@pytest.fixture(scope="module")
def model():
    return AdaptiveMTLRegressor(views=VIEWS, task_column="site").fit(TABLE, Y.where(LABELED))


def test_each_views_weight_is_learnt(model):
    strong, weak, noise = model.view_weights_
    assert model.views_ == list(VIEWS)
    assert strong > weak > 2 * noise
    assert_allclose(strong + weak + noise, 1)
    assert model.column_kinds_["note"] == "ignored"


def test_intervals_widen_just_where_a_view_is_missing(model):
    low, high = model.predict_interval(TABLE).T
    is_inside = (low < Y) & (high > Y)
    for rows in (LACKS_STRONG, ~LACKS_STRONG, TABLE.site == 5):
        assert 0.82 < is_inside[rows & ~LABELED].mean() < 0.98
    assert (high - low)[LACKS_STRONG].mean() > 2.5 * (high - low)[~LACKS_STRONG].mean()
    # The fit never saw a row without this one.
    no_noise = TABLE.assign(d=np.nan, e=np.nan, f=np.nan)
    assert np.abs(model.predict(no_noise) - model.predict(TABLE)).mean() < 0.1


def test_it_is_saved_and_updated(model, tmp_path):
    sj.save(model, tmp_path / "model")
    loaded = sj.load(tmp_path / "model")
    assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))
    rows = loaded.suggest(TABLE, count=5)
    assert loaded.update(TABLE.iloc[rows], Y.iloc[rows], mode="add").model_.labeled.num_rows == 125


@pytest.mark.slow
def test_a_view_of_sparse_counts_beside_a_shuffled_one(tmp_path):
    y = np.arange(200) % 2
    rng = np.random.default_rng(1)
    counts = rng.poisson(np.where(np.arange(600) // 20 == y[:, None], 0.6, 0.05))
    X = sparse.csr_array(np.c_[rng.permutation(counts), counts].astype(float))
    model = AdaptiveMTLClassifier(views=[range(600), range(600, 1200)])
    model.fit(X, np.where(np.arange(200) < 40, y, np.nan))
    assert np.mean(model.predict(X) == y) > 0.95
    assert model.view_weights_[1] > 0.7
    sj.save(model, tmp_path / "model")
    assert_array_equal(sj.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ([["a"], ["b", "site"]], "View 1 holds a task or id column"),
        ([["a", "b"], ["b"]], "Views overlap"),
        ({"x": ["a"], "y": ["blank"]}, "View 'y' is blank or ignored in every row"),
    ],
)
def test_bad_views_are_refused(views, message):
    with pytest.raises(ValueError, match=message):
        AdaptiveMTLRegressor(views=views, task_column="site").fit(TABLE.assign(blank=np.nan), Y)


def test_a_model_without_views_has_no_weights_for_them():
    assert not hasattr(AdaptiveMTLRegressor(), "view_weights_")


@pytest.mark.slow
def test_each_feature_of_a_view_with_a_manifold_belongs_to_that_view():
    rng = np.random.default_rng(0)
    clumps = 3 * rng.normal(size=(3, 80))[np.arange(150) % 3] + rng.normal(size=(150, 80))
    X = np.c_[rng.normal(size=(150, 2)), clumps]
    y = np.arange(150) % 3 + rng.normal(size=150) / 10
    model = AdaptiveMTLRegressor(views=[range(2), range(2, 82)])
    model.fit(X, np.where(np.arange(150) < 40, y, np.nan))
    features = model.model_.training.encoding.features
    by_view = features(features.encode(X))
    assert "manifold" in by_view[1]
    for blocks, (owners, _) in zip(by_view, features.inputs(), strict=True):
        assert {name: len(own) for name, own in owners.items()} == {
            name: block.shape[1] for name, block in blocks.items()
        }
    assert model.score(X[40:], y[40:]) > 0.9

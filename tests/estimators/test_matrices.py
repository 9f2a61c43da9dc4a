"""Label matrices, as a user meets them."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

import ssmtl_jax as sj
from ssmtl_jax.adaptive import additive
from ssmtl_jax.estimators import (
    AdaptiveMTLClassifier,
    AdaptiveMTLRegressor,
    NOTAM2Regressor,
    SSMTLClassifier,
)
from ssmtl_jax.model_selection import TaskKFold, task_cross_val_predict, task_scorer

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG, ROWS = np.random.default_rng(0), 100
TABLE = pd.DataFrame(RNG.normal(size=(ROWS, 2)), columns=["a", "b"]).assign(
    site=np.arange(ROWS) % 2
)
# A trait that no column shows moves three outputs, of which the second is opposed.
TRAIT = TABLE.a.to_numpy() + RNG.normal(size=ROWS)
LATENT = np.c_[TRAIT, -TRAIT, TRAIT, 1.4 * TABLE.b] + 0.3 * RNG.normal(size=(ROWS, 4))
IS_KNOWN = RNG.random((ROWS, 4)) < 0.55
UNITS = np.array([1, 1000, 0.01, 1])
NUMBERS = pd.DataFrame(LATENT * UNITS + [0, 5e4, 0, 0], columns=list("pqrs"))
CLASSES = pd.DataFrame(LATENT > 0, columns=list("pqrs")).astype(int)
CLASSES["q"] = CLASSES.q.map({0: "no", 1: "yes"})
HAS_HINT = ~IS_KNOWN[:, 1] & IS_KNOWN[:, [0, 2]].any(axis=1)


def error(predicted, rows):
    return np.sqrt(np.mean((predicted - NUMBERS.to_numpy())[rows, 1] ** 2)) / UNITS[1]


@pytest.fixture(scope="module")
def regressor():
    return AdaptiveMTLRegressor(task_column="site").fit(TABLE, NUMBERS.where(IS_KNOWN))


@pytest.fixture(scope="module")
def classifier():
    return AdaptiveMTLClassifier(task_column="site").fit(TABLE, CLASSES.where(IS_KNOWN))


def test_known_outputs_inform_the_unknown_ones_in_their_own_units(regressor):
    assert error(regressor.predict(TABLE), HAS_HINT) < 0.55
    assert error(regressor.predict(TABLE + [1e-3, 0, 0]), HAS_HINT) > 0.8  # as new rows
    assert_allclose(
        regressor.predict(TABLE[::-1])[::-1], regressor.predict(TABLE), rtol=1e-3, atol=1e-3
    )
    low, high = np.moveaxis(regressor.predict_interval(TABLE), -1, 0)
    assert 0.8 < ((low < NUMBERS) & (high > NUMBERS)).to_numpy()[~IS_KNOWN].mean() < 0.97
    width = (high - low)[:, 1]
    assert width[HAS_HINT].mean() < 0.7 * width[~IS_KNOWN[:, :3].any(axis=1)].mean()


def test_how_outputs_relate_is_learnt_with_its_signs(regressor, classifier):
    for model in (regressor, classifier):
        found = model.output_correlations_
        assert model.outputs_ == list("pqrs")
        assert found[0, 1] < -0.5 < 0.5 < found[0, 2]
        assert abs(found[0, 3]) < 0.45


def test_results_have_the_shapes_of_scikit_learns_forests(classifier):
    assert [own.tolist() for own in classifier.classes_] == [[0, 1], ["no", "yes"], [0, 1], [0, 1]]
    chances = classifier.predict_proba(TABLE)
    assert [own.shape for own in chances] == [(ROWS, 2)] * 4
    assert_allclose(chances, classifier.label_distributions_)
    assert np.shape(classifier.predict_interval(TABLE)) == (4, ROWS, 2)
    is_right = classifier.predict(TABLE) == CLASSES.to_numpy()
    assert is_right[~IS_KNOWN].mean() > 0.75
    by_output = task_scorer("accuracy").by_output(classifier, TABLE, CLASSES)
    assert_allclose(list(by_output.values()), is_right.mean(axis=0))
    assert_allclose(classifier.score(TABLE, CLASSES[list("srqp")]), is_right.mean())


def test_features_are_held_once(classifier):
    problem = classifier.model_.problem
    labels = problem.labels(problem.solver.order(problem.training.num_labels), None)
    assert len(labels.rows.rows.task) <= 128 < IS_KNOWN.sum() <= len(labels.y)


def test_the_labelling_loop_goes_cell_by_cell(regressor, tmp_path):
    sj.save(regressor, tmp_path / "model")
    model = sj.load(tmp_path / "model")
    for copy in (model, pickle.loads(pickle.dumps(regressor))):
        assert_array_equal(copy.predict(TABLE), regressor.predict(TABLE))
    rows, outputs = model.suggest(TABLE, count=12).T
    assert len({*zip(rows, outputs, strict=True)}) == 12
    assert not IS_KNOWN[rows, outputs].any()
    # A row about whose trait nothing is known has most to teach.
    is_unknown = ~IS_KNOWN[:, :3].any(axis=1)
    assert is_unknown[rows].mean() > 3 * is_unknown.mean()
    is_new = np.zeros_like(IS_KNOWN)
    is_new[rows, outputs] = True
    batch = np.unique(rows)
    model.update(TABLE.iloc[batch], NUMBERS.where(is_new).iloc[batch])
    assert model.model_.labeled.has_label.sum() == IS_KNOWN.sum() + 12
    assert model.model_.labeled.num_rows == (IS_KNOWN | is_new).any(axis=1).sum()


@pytest.mark.slow
def test_many_labels_give_the_same_answers_by_iteration(regressor, tmp_path):
    config = additive.Config(max_exact_labels=100)
    model = AdaptiveMTLRegressor(task_column="site", config=config).fit(
        TABLE, NUMBERS.where(IS_KNOWN)
    )
    assert not model.model_.candidates[0].in_label_space
    predicted = model.predict(TABLE)
    assert np.abs((predicted - regressor.predict(TABLE)) / UNITS)[~IS_KNOWN].mean() < 0.1
    assert not IS_KNOWN[*model.suggest(TABLE, count=3).T].any()
    sj.save(model, tmp_path / "model")
    assert_array_equal(sj.load(tmp_path / "model").predict(TABLE), predicted)


@pytest.mark.slow
def test_ordered_outputs_may_differ_in_their_classes():
    grades = np.c_[np.digitize(LATENT[:, :3], [-1, 0, 1]), LATENT[:, 3] > 0]
    model = AdaptiveMTLClassifier(task_column="site", ordered=True)
    chances = model.fit(TABLE, np.where(IS_KNOWN, grades, np.nan)).label_distributions_
    assert [own.shape[1] for own in chances] == [4, 4, 4, 2]
    expected = np.column_stack([own @ np.arange(own.shape[1]) for own in chances])
    assert np.corrcoef(expected[HAS_HINT, 1], grades[HAS_HINT, 1])[0, 1] > 0.8
    assert np.mean((expected[:, 3] > 0.5) == grades[:, 3]) > 0.8


def test_an_output_without_labels_or_of_one_class_is_finite_or_named():
    y = np.where(IS_KNOWN, LATENT > 0, np.nan)
    y[:, 2], y[:, 3] = np.nan, 0
    for model in (AdaptiveMTLClassifier(task_column="site"), SSMTLClassifier(task_column="site")):
        chances = model.fit(TABLE, y).label_distributions_
        assert np.isfinite(chances).all()
        assert chances[3][:, 0].mean() > 0.8
    with pytest.raises(ValueError, match="Output 2: It has no label"):
        AdaptiveMTLRegressor(task_column="site").fit(TABLE, y)
    with pytest.raises(ValueError, match="1d array"):
        NOTAM2Regressor(task_column="site").fit(TABLE, y)


def test_one_column_is_a_vector_even_after_a_matrix():
    y = CLASSES.where(IS_KNOWN)
    model = SSMTLClassifier(basis="linear", task_column="site")
    wanted = model.fit(TABLE, y.p).predict_proba(TABLE)
    assert_array_equal(model.fit(TABLE, y).fit(TABLE, y[["p"]]).predict_proba(TABLE), wanted)
    assert not hasattr(model, "outputs_")
    model = AdaptiveMTLRegressor(task_column="site")
    wanted = model.fit(TABLE, NUMBERS.p).predict(TABLE)
    assert_array_equal(model.fit(TABLE, NUMBERS[["p"]].to_numpy()).predict(TABLE), wanted)


@pytest.mark.parametrize("semi_supervised", [True, False])
def test_the_papers_model_equals_a_fit_to_the_stacked_outputs(semi_supervised):
    y = np.where(IS_KNOWN, LATENT > 0, np.nan)
    model = SSMTLClassifier(basis="linear", semi_supervised=semi_supervised)
    x, task = TABLE[["a", "b"]].to_numpy(), TABLE.site.to_numpy()
    stacked_task = (2 * np.arange(4)[:, None] + task).ravel()
    found = model.fit(x, y, task).label_distributions_
    # The same prior, since the stacked tasks' data would put them in another order.
    plain = SSMTLClassifier(model.prior_, "linear", semi_supervised)
    stacked = plain.fit(np.tile(x, (4, 1)), y.T.ravel(), stacked_task).label_distributions_
    assert_allclose(np.concatenate(found), stacked, atol=2e-3)
    assert (model.coef_.shape, model.sharing_.shape) == ((2, 4, 2), (2, 2))
    assert model.output_sharing_[0, 2] > model.output_sharing_[0, 1]


@pytest.mark.slow
def test_folds_hide_whole_rows():
    y, folds = CLASSES.where(IS_KNOWN), TaskKFold(3, task_column="site")
    scored = np.concatenate([test for _, test in folds.split(TABLE, y)])
    assert sorted(scored) == np.flatnonzero(IS_KNOWN.any(axis=1)).tolist()
    model = SSMTLClassifier(basis="linear", semi_supervised=False, task_column="site")
    assert cross_val_score(model, TABLE, y, cv=folds, error_score="raise").mean() > 0.65
    chances = task_cross_val_predict(model, TABLE, y, cv=folds, method="predict_proba")
    _, test = next(folds.split(TABLE, y))
    hidden = y.mask(np.tile(np.isin(np.arange(ROWS), test), (4, 1)).T)
    wanted = model.fit(TABLE, hidden).predict_proba(TABLE.iloc[test])
    assert_allclose(np.array(chances)[:, test], wanted, atol=1e-6)
    forest = RandomForestClassifier(10, random_state=0).fit(TABLE, LATENT > 0)
    assert task_scorer(task_column="site")(forest, TABLE, LATENT > 0) > 0.95

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import make_moons

import ssmtl_jax as sj
from ssmtl_jax import adaptive
from ssmtl_jax.datasets import Dataset, load_landmine
from ssmtl_jax.estimators import AdaptiveMTLClassifier
from ssmtl_jax.model_selection import task_scorer

KEY = jax.random.key(0)


def linear_tasks(signs, shifts=0, seed=0):
    """Eight tasks whose weights are ±w, and whose rows may be shifted along an idle feature."""
    rng = np.random.default_rng(seed)
    task = np.repeat(range(8), 70)
    X = rng.normal(size=(len(task), 5))
    chance = expit(X[:, :4] @ [3, -2, 2, 1] * np.array(signs)[task])
    X[:, 4] += (np.zeros(8) + shifts)[task]
    return Dataset(X, (rng.random(len(task)) < chance).astype(int), task)


def aucs(model, data, y):
    hidden = np.where(np.isnan(y), data.y, np.nan)
    return np.array(list(task_scorer().by_task(model, data.X, hidden, data.task).values()))


def test_opposed_tasks_with_like_rows_help_one_another():
    signs = np.array([1, 1, -1, 1, -1, 1, -1, 1])
    data = linear_tasks(signs)
    y = data.hide_labels(16)
    model = AdaptiveMTLClassifier().fit(data.X, y, data.task)
    assert model.candidates_[0]["sharing"] == "labels"
    assert (np.sign(model.sharing_) == np.outer(signs, signs)).all()
    assert aucs(model, data, y).min() > 0.87
    assert_allclose(sum(c["weight"] for c in model.candidates_), 1)


def test_a_new_task_is_placed_by_its_rows_and_corrected_by_its_labels():
    signs = np.array([1, -1] * 4)
    data = linear_tasks(signs, shifts=1.5 * signs)
    y, old = data.hide_labels(16), data.task > 1
    model = AdaptiveMTLClassifier().fit(data.X[old], y[old], data.task[old])
    assert aucs(model, data, y)[:2].min() > 0.87
    assert model.tasks_.tolist() == [2, 3, 4, 5, 6, 7]

    odd = linear_tasks(-signs, shifts=1.5 * signs, seed=1).subset(data.task == 0)
    labels = odd.hide_labels(30)
    assert aucs(model, odd, labels) < 0.2
    model.update(odd.X, [None] * 70, odd.task)
    assert model.tasks_.tolist() == [0, 2, 3, 4, 5, 6, 7]
    model.update(odd.X, labels, odd.task)
    assert aucs(model, odd, labels) > 0.8
    assert aucs(model, data, y)[2:].min() > 0.85


def test_updating_reaches_the_fit_and_never_counts_a_label_twice():
    data = linear_tasks([1] * 8)
    y = data.hide_labels(16)
    whole = AdaptiveMTLClassifier().fit(data.X, y, data.task)
    wrong = np.where(np.arange(len(y)) % 4, np.nan, 1 - y)
    steps = AdaptiveMTLClassifier().fit(data.X, wrong, data.task).update(data.X, y, data.task)
    assert steps.model_.labeled.num_rows == 8 * 16
    assert_allclose(steps.label_distributions_, whole.label_distributions_, atol=0.05)


def test_unlabeled_rows_reveal_two_moons_to_new_rows_too():
    X, y = make_moons(700, noise=0.06, random_state=0)
    data = Dataset(X[:500], y[:500], np.zeros(500, int))
    model = AdaptiveMTLClassifier().fit(data.X, data.hide_labels(14))
    assert model.candidates_[0]["features"] in ("manifold", "mixed", "shapes")
    assert model.score(X[500:], y[500:]) > 0.97


def test_units_do_not_matter():
    data = linear_tasks([1] * 8)
    y, X = data.hide_labels(16), data.X * [1e-6, 1, 1e7, 3, 0.01] + [0, 1e6, 0, -5, 1]
    plain, scaled = (AdaptiveMTLClassifier().fit(x, y, data.task) for x in (data.X, X))
    assert_allclose(plain.label_distributions_, scaled.label_distributions_, atol=1e-3)


@pytest.mark.slow
def test_thousands_of_sparse_words_need_no_preparation():
    rng = np.random.default_rng(0)
    y, rates = rng.integers(2, size=300), 0.02 * rng.gamma(0.5, 2, (2, 3000))
    data = Dataset(sparse.csr_array(rng.poisson(rates[y])), y, np.arange(300) % 3)
    labels = data.hide_labels(4)
    model = AdaptiveMTLClassifier().fit(data.X, labels, data.task)
    assert aucs(model, data, labels).min() > 0.99
    assert_allclose(model.predict_proba(data.X.toarray(), data.task), model.label_distributions_)


def test_intervals_narrow_with_labels_and_widen_far_away():
    data = linear_tasks([1] * 8)
    deviations = []
    for count in (9, 32):
        tasks = sj.make_tasks(data.X, data.hide_labels(count), data.task)
        model = adaptive.fit(KEY, tasks)
        found = adaptive.predict(model, tasks)
        deviations.append(np.median(found.logit_deviation / np.abs(found.logit_mean)))
    far = adaptive.predict(model, sj.make_tasks(50 * data.X, task=data.task))
    assert deviations[1] < deviations[0]
    assert far.logit_deviation.mean() > 2 * found.logit_deviation.mean()


def test_suggestions_are_new_diverse_and_within_their_budgets():
    data = linear_tasks([1] * 8)
    y = np.where(data.task == 7, np.nan, data.hide_labels(16))
    model = AdaptiveMTLClassifier().fit(data.X, y, data.task)
    picked = model.suggest(data.X, data.task, count=12)
    assert len(set(picked)) == 12
    assert np.isnan(y[picked]).all()
    assert picked[0] == model.suggest(data.X, data.task)[0]
    doubt = model.label_distributions_.prod(axis=1)
    assert doubt[picked].mean() > 1.5 * doubt.mean()
    each = model.suggest(data.X, data.task, count=2, per_task=True)
    assert np.bincount(data.task[each]).tolist() == [2] * 8

    rng, own = np.random.default_rng(0), data.task == data.task[picked[0]]
    crowd = np.r_[data.X[picked[0]] + 1e-3 * rng.normal(size=(8, 5)), data.X[own]]
    batch = model.suggest(crowd, int(data.task[picked[0]]), count=8)
    assert batch[0] < 8, "the best row has seven near copies, yet they do not fill the batch"
    assert np.sum(batch < 8) <= 5
    assert len(model.suggest(data.X[:70], 0, count=500)) == 70 - 16
    assert len(model.suggest(data.X[~np.isnan(y)], data.task[~np.isnan(y)], per_task=True)) == 0


@pytest.mark.slow
def test_one_new_task_after_another_seldom_compiles(compilations):
    data = linear_tasks([1] * 8)
    y = data.hide_labels(16)
    model = AdaptiveMTLClassifier().fit(data.X, y, data.task)
    counts = []
    for task in range(8, 12):
        compilations.clear()
        model.update(data.X[:70] + 1e-3 * task, y[:70], task)
        counts.append(len(compilations))
    assert sum(counts[1:]) <= 1


@pytest.mark.data("landmine")
def test_landmine_with_20_labels():
    data = load_landmine()
    y = data.hide_labels(20)
    model = AdaptiveMTLClassifier().fit(data.X, y, data.task)
    foliated = np.arange(19) < 10
    is_same = np.equal.outer(foliated, foliated)
    assert model.sharing_[is_same].mean() > model.sharing_[~is_same].mean() + 0.15
    assert aucs(model, data, y).mean() > 0.745


def test_a_few_labels_of_a_rare_class_do_not_make_it_overconfident():
    data = linear_tasks([1] * 8)
    truth, is_known = data.X[:, 0] * data.X[:, 1] > 0.9, np.arange(560) % 5 == 0
    chances = AdaptiveMTLClassifier().fit(data.X, np.where(is_known, truth, np.nan))
    chances = chances.predict_proba(data.X)[~is_known, 1]
    assert abs(chances.mean() - truth[~is_known].mean()) < 0.04
    assert np.where(truth[~is_known], chances, 1 - chances).min() > 0.005


def test_tables_of_similar_width_share_a_compilation(compilations):
    data = linear_tasks([1] * 8)
    y = data.hide_labels(16)
    AdaptiveMTLClassifier().fit(data.X, y, data.task)
    compilations.clear()
    AdaptiveMTLClassifier().fit(np.c_[data.X, data.X[:, :2].round() ** 2], y, data.task)
    assert not compilations


@pytest.mark.slow
def test_noise_in_many_small_tasks_is_not_taken_for_opposed_rules():
    """Members that predict alike split the weight, so it is their mixture that must say little."""
    task, was_tempted = np.repeat(range(30), 8), False
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, y = rng.normal(size=(240, 5)), rng.integers(2, size=240)
        model = AdaptiveMTLClassifier().fit(X, y, task)
        was_tempted |= any(own["sharing"] == "labels" for own in model.candidates_)
        assert model.sharing_.min() > -0.3
        assert model.predict_proba(rng.normal(size=(240, 5)), task)[:, 1].std() < 0.12
    assert was_tempted

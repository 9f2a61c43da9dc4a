"""The member that learns the classes' shape from unlabeled rows."""

import pickle

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

import ssmtl_jax as sj
from ssmtl_jax import explain
from ssmtl_jax.adaptive.members import starts
from ssmtl_jax.adaptive.members.shapes import experts, strengths
from ssmtl_jax.estimators import AdaptiveMTLClassifier
from ssmtl_jax.features.neighbour_graph import fit_neighbour_graph

X, Y = (part[:900] for part in load_digits(return_X_y=True))


def few_labels(count, y=Y):
    rng, known = np.random.default_rng(0), np.zeros(len(y), bool)
    for one in np.unique(y):
        known[rng.choice(np.flatnonzero(y == one), count, replace=False)] = True
    return np.where(known, y, np.nan)


def weight(model):
    return sum(c["weight"] for c in model.candidates_ if c["features"] == "shapes")


@pytest.fixture(scope="module")
def model():
    return AdaptiveMTLClassifier().fit(X, few_labels(1))


@pytest.fixture(scope="module")
def small():
    rng = np.random.default_rng(0)
    y = np.arange(150) % 3
    x = rng.normal(size=(150, 5)) + 2 * np.eye(5)[y]
    return fit_neighbour_graph(x, False), x, y


def test_graph_experts_solve_their_equations(small):
    graph, x, y = small
    found = experts.Experts.on(graph, x[:7], y[:7], np.ones(7)).given_all.at_nodes
    edges, links = graph.edges.toarray(), graph.links(x[:7]).toarray()
    assert np.allclose(edges, edges.T)
    laplacian, known = np.diag(edges.sum(axis=1)) - 0.99 * edges, np.eye(3)[y[:7]]
    sources = known / known.sum(axis=0)
    poisson = np.linalg.solve(laplacian, links.T @ (sources - sources.mean(axis=1, keepdims=True)))
    # Laplace learning minimizes the graph's energy plus the squared errors at the labels.
    noise = 0.1 * np.trace(links @ np.linalg.solve(laplacian, links.T)) / 7
    pulled = links.T @ (known - known.mean(axis=0))
    laplace = np.linalg.solve(noise * laplacian + links.T @ links, pulled)
    for got, expected in zip(found, (poisson, laplace), strict=False):
        directions = [a / np.linalg.norm(a, axis=1, keepdims=True) for a in (got, expected)]
        np.testing.assert_allclose(*directions, atol=2e-3)


def test_the_last_expert_is_the_nearest_mean_which_keeps_many_classes_apart():
    rng, y = np.random.default_rng(0), np.arange(400) % 40
    x = 4 * rng.normal(size=(40, 3))[y] + 0.3 * rng.normal(size=(400, 3))
    found = experts.Experts.on(fit_neighbour_graph(x, False), x[:200], y[:200], np.ones(200))
    guesses = (np.c_[x, np.ones(400)] @ found.given_all.slopes).argmax(axis=2)
    np.testing.assert_array_equal(guesses[-1], NearestCentroid().fit(x[:200], y[:200]).predict(x))
    assert np.mean(guesses[-1] == y) > 0.95 > 0.5 > np.mean(guesses[experts.LINEAR] == y)


def test_interpolation_is_the_same_traced_and_as_a_matrix(small):
    graph, x, _ = small
    asked, values = x[:9] + 0.3, np.sin(x)
    expected = graph.links(asked) @ values
    np.testing.assert_allclose(graph.interpolate(asked, values), expected, atol=1e-9)
    np.testing.assert_allclose(jax.jit(graph.interpolate)(asked, values), expected, atol=1e-4)


def test_stacking_finds_the_expert_that_made_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5, 4000, 4))
    y = (2 * scores[1] + rng.gumbel(size=(4000, 4))).argmax(axis=1)
    found = strengths.most_probable(np.ones(5), scores, y, np.ones(4000))
    np.testing.assert_allclose(found, [0, 2, 0, 0, 0], atol=0.15)


def test_one_label_a_class_is_accurate_and_knows_it(model):
    chances = model.label_distributions_
    accuracy = np.mean(chances.argmax(axis=1) == Y)
    assert weight(model) > 0.9
    assert sum(c["weight"] for c in model.candidates_) == pytest.approx(1)
    known = ~np.isnan(few_labels(1))
    assert accuracy > LogisticRegression().fit(X[known], Y[known]).score(X, Y) + 0.1
    assert abs(chances.max(axis=1).mean() - accuracy) < 0.125


def test_one_row_is_predicted_as_among_others(model):
    np.testing.assert_allclose(model.predict_proba(X[7:8]), model.predict_proba(X)[7:8], atol=1e-4)


def test_a_report_fits_again_only_from_the_starts_that_were_kept(model):
    every = starts.feature_starts(model.model_.training)
    covariance = model.model_.processes[0][1].covariance
    (kept,) = starts.nearest_to([covariance], every)
    assert len(starts.nearest_to([], every)) == len(every) > 1
    np.testing.assert_allclose(kept.emphasis, covariance.sources.emphasis)


def test_new_rows_and_idle_tasks_lose_nothing(model):
    new_x, new_y = (part[900:] for part in load_digits(return_X_y=True))
    alone = np.mean(model.predict(new_x) == new_y)
    with_tasks = AdaptiveMTLClassifier().fit(X, few_labels(1), np.arange(900) % 4)
    assert alone > 0.75
    assert np.mean(with_tasks.predict(new_x, 7) == new_y) > alone - 0.01


@pytest.mark.slow
def test_it_gives_way_where_tasks_are_opposed():
    task = np.arange(900) % 2
    y = (Y + task) % 2
    model = AdaptiveMTLClassifier().fit(X, few_labels(100, y), task)
    assert weight(model) < 0.05
    assert np.mean(model.predict(X, task) == y) > 0.85


@pytest.mark.slow
def test_it_works_under_jax_and_in_draws(model):
    predictor, (x, position) = model.predictor(), model.encode(X[:40])
    chances = model.predict_proba(X[:40])
    np.testing.assert_allclose(jax.jit(predictor)(x, position), chances, atol=2e-3)
    draws = predictor.sample(jax.random.key(0), x, position, 400)
    np.testing.assert_allclose(draws.mean(axis=0), chances, atol=0.06)
    slopes = jax.grad(lambda x: predictor(x, position)[:, 3].sum())(x)
    assert np.isfinite(slopes).all()
    assert np.abs(slopes).max() > 0


def test_it_is_stored_whole_and_takes_more_labels(model, tmp_path):
    sj.save(model, tmp_path / "model.npz")
    for copy in (sj.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.predict_proba(X), model.predict_proba(X), atol=1e-5)
    wrong = np.flatnonzero(model.predict(X) != Y)[:1]
    before = copy.predict_proba(X[wrong])[0, Y[wrong]]
    assert copy.update(X[wrong], Y[wrong]).predict_proba(X[wrong])[0, Y[wrong]] > before + 0.2
    assert len(set(copy.suggest(X, count=5))) == 5


@pytest.mark.slow
def test_a_breakdown_adds_up_to_its_prediction(model):
    parts = explain.breakdown(model, X[:1], count=2)
    assert parts["estimate"].sum() == pytest.approx(model.predict_proba(X[:1]).max(), abs=0.01)

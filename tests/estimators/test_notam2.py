import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

import ssmtl_jax as sj
from experiments.notam2 import baselines, cases, reproduce
from ssmtl_jax import plots
from ssmtl_jax.estimators import NOTAM2Classifier, NOTAM2Regressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
CASE = cases.planted(1)
SHORT = {"num_chains": 2, "num_warmup": 60, "num_samples": 120, "atoms": "isotropic"}


@pytest.fixture(scope="module")
def fitted(optimized):
    data = CASE.data
    with pytest.warns(ConvergenceWarning, match="Raise num_"):
        return NOTAM2Regressor(data.views, **SHORT).fit(data.X, CASE.y, data.task)


def test_the_planted_structure_is_recovered(fitted):
    data = CASE.data
    error = baselines.error(CASE, fitted.predict(data.X, data.task))
    assert error < 0.9 * min(baselines.linear(CASE, data.views).values())
    assert fitted.view_inclusion_[:3].min() > 0.9 > 0.4 > fitted.view_inclusion_[3]
    assert reproduce.right_signs([{"sharing_": fitted.sharing_}]) == 1
    assert fitted.view_links_[0, 1] > 0.9
    assert fitted.view_correlations_[0, 1] > 0.5
    low, high = fitted.predict_interval(data.X[::5], data.task[::5]).T
    assert 0.85 < np.mean((low < data.y[::5]) & (data.y[::5] < high)) < 0.96
    assert 0.5 < fitted.score(data.X, data.y, data.task) < 0.85


def test_units_and_names_need_no_new_compilation(fitted, compilations):
    data = CASE.data
    frame = pd.DataFrame(1e3 * data.X + 7).add_prefix("x").assign(site=data.task)
    views = {name: [f"x{j}" for j in columns] for name, columns in data.views.items()}
    model = NOTAM2Regressor(views, task_column="site", **SHORT).fit(frame, 50 * CASE.y + 900)
    assert not compilations
    assert np.std((model.predict(frame) - 900) / 50 - fitted.predict(data.X, data.task)) < 0.08


def test_saving_pickling_plots_and_arviz(fitted, tmp_path):
    x, task = CASE.data.X[::99], CASE.data.task[::99]
    sj.save(fitted, tmp_path / "model")
    for copy in (sj.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(copy.predict_interval(x, task), fitted.predict_interval(x, task))
        assert copy.diagnostics_ == fitted.diagnostics_
    posterior = fitted.to_arviz().posterior
    assert_allclose(posterior["view_on"].sel(view="noise").mean(), fitted.view_inclusion_[3])
    assert_allclose(
        posterior["task_correlations"].mean(("chain", "draw")), fitted.sharing_, atol=1e-5
    )
    for plot in (plots.plot_view_inclusion, plots.plot_view_links):
        assert [label.get_text() for label in plot(fitted).get_yticklabels()] == fitted.views_
    plt.close("all")


@pytest.mark.slow
def test_three_classes_on_sparse_text_with_a_task_column(tmp_path):
    rng = np.random.default_rng(0)
    y, rates = np.arange(120) % 3, 0.05 * rng.gamma(0.3, 3, (3, 400))
    X = sparse.csr_array(
        np.c_[np.arange(120) // 60, rng.poisson(rates[y]), rng.normal(size=(120, 2))]
    )
    labels = np.where(np.arange(120) % 60 < 15, y, np.nan)
    model = NOTAM2Classifier([range(1, 401), [401, 402]], task_column=0, **SHORT).fit(X, labels)
    assert model.score(X, np.where(np.isnan(labels), y, np.nan)) > 0.9
    assert model.view_inclusion_[0] > model.view_inclusion_[1]
    assert_allclose(model.label_distributions_, model.predict_proba(X.toarray()))
    assert model.predict_interval(X).shape == (120, 3, 2)
    assert log_loss(y, model.label_distributions_) < 0.25

    twin = sparse.csr_array(np.c_[np.full(60, 7), X[:60, 1:].toarray()])
    before, unseen = model.predict_proba(X), model.predict_proba(twin)
    assert np.mean(unseen.argmax(axis=1) == y[:60]) > 0.8
    model.add_tasks(twin, labels[:60])
    assert log_loss(y[:60], model.predict_proba(twin)) < log_loss(y[:60], unseen)
    assert np.abs(model.predict_proba(X) - before).mean() < 0.03

    sj.save(model, tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 1e6  # The weights alone would take 3.5 MB.
    for copy in (sj.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict_interval(twin), model.predict_interval(twin))
    assert model.to_arviz().posterior["weights"].shape == (2, 120, 3, 403)


@pytest.mark.parametrize(
    ("views", "message"),
    [
        ({"p": ["a", "b"], "q": ["b"]}, "overlap: column 'b' is in view 'p' and again in view 'q'"),
        ([["a"], []], "View 1 is empty"),
        ({"p": ["z"]}, "View 'p' names the unknown column 'z'"),
        (["a", "b"], "must be a list of columns"),
        ([["a", "site"]], "holds a task or id column"),
        ({"p": ["a"], "q": ["blank"]}, "View 'q' is blank or ignored in every row"),
    ],
)
def test_bad_views_are_named(views, message):
    frame = pd.DataFrame({"site": list("xxy"), "a": [1, 2, 3], "b": [4, 5, 7], "blank": np.nan})
    with pytest.raises(ValueError, match=message):
        NOTAM2Regressor(views, task_column="site").fit(frame, [0.1, 0.2, 0.3])


def test_a_problem_too_large_to_sample_is_refused_with_its_cost():
    X = sparse.random_array((8000, 3000), density=0.002, rng=0)
    with pytest.raises(sj.ProblemTooLargeError, match=r"roughly [\d,]+ hours"):
        NOTAM2Regressor().fit(X, np.arange(8000.0), np.arange(8000) % 10)


@pytest.mark.slow
def test_a_default_fit_converges():
    model = NOTAM2Regressor(CASE.data.views).fit(CASE.data.X, CASE.y, CASE.data.task)
    (found,) = model.diagnostics_
    print(found)
    assert max(found.r_hat.values()) < 1.05
    assert min(found.effective_size.values()) > 200


@pytest.mark.slow
def test_recovery_over_eight_planted_sets():
    trials = [reproduce.one_trial("planted", trial, 200) for trial in range(8)]
    errors = reproduce.scores(trials)[0].mean()
    inclusion = np.mean([trial["view_inclusion_"] for trial in trials], axis=0)
    assert errors.idxmin() == "learned"
    assert errors.learned < 0.7
    assert inclusion[:3].min() > 0.9
    assert inclusion[3] < 0.3
    assert reproduce.right_signs(trials) >= 0.95
    assert 0.86 < np.mean([trial["coverage"] for trial in trials]) < 0.94

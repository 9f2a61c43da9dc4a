"""What a study that builds on the two papers needs from their estimators."""

import dataclasses

import arviz
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

import ssmtl_jax as sj
from ssmtl_jax import notam2, plots
from ssmtl_jax.estimators import NOTAM2Classifier, NOTAM2Regressor, SSMTLClassifier
from ssmtl_jax.notam2.modelling.link_prior import link_prior
from tests import problems
from tests.marks import slow
from tests.notam2 import oracle

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "site": np.arange(200) % 5,
        "grams": 1000 * RNG.normal(size=200),
        "years": 40 + 10 * RNG.normal(size=200),
        "tree": RNG.choice(["Oak", "Ash"], 200),
    }
)
SIGNAL = 0.002 * TABLE.grams - 0.1 * TABLE.years + (TABLE.tree == "Oak")
Y = (SIGNAL + 0.3 * RNG.normal(size=200)).where((TABLE.index < 100) & (TABLE.site < 4))
VIEWS = {"body": ["grams", "years"], "home": ["tree"]}
SHORT = {
    "num_chains": 1,
    "num_warmup": 100,
    "num_samples": 400,
    "truncation": 5,
    "atoms": "isotropic",
}


@pytest.fixture(scope="module")
def model(optimized):
    return NOTAM2Regressor(VIEWS, task_column="site", **SHORT).fit(TABLE, Y)


@pytest.mark.slow
def test_a_task_with_no_label_takes_the_rule_that_the_others_share(model):
    errors = (model.predict(TABLE) - SIGNAL)[TABLE.site == 4]
    assert errors.std() < 0.1 * SIGNAL.std()
    assert model.draws_[0].hyperparameters["agreement"].mean() > 0.9


def test_coefficients_come_by_name_and_in_the_columns_units(model):
    found = pd.DataFrame(model.coefficients(0.99)).query("task == 1").set_index("column")
    assert found.view.to_dict() == {
        "grams": "body",
        "years": "body",
        "tree=Oak": "home",
        "tree=Ash": "home",
    }
    assert found.low["grams"] < 0.002 < found.high["grams"] < 0.0025
    assert found.low["years"] < -0.1 < found.high["years"] < -0.07
    rows = pd.DataFrame({"site": 1, "grams": [0, 1, 0], "years": 40, "tree": ["Ash", "Ash", "Oak"]})
    wanted = found.estimate["grams"], found.estimate["tree=Oak"] - found.estimate["tree=Ash"]
    assert_allclose(model.predict(rows)[1:] - model.predict(rows)[0], wanted, rtol=1e-3)


@pytest.mark.filterwarnings("ignore:Estimated shape")
def test_arviz_gets_each_labels_likelihood_and_the_papers_quantities(model, tmp_path):
    sj.save(model, tmp_path / "model")
    found = sj.load(tmp_path / "model").to_arviz()
    assert {"alpha", "sigma2", "beta", "agreement"} <= set(found.posterior)
    each = found.log_likelihood["y"].mean(("chain", "draw")).to_series().sort_index()
    assert_array_equal(each.index, Y.dropna().index)
    true = stats.norm.logpdf((Y - SIGNAL).dropna(), 0, 0.3)
    assert np.corrcoef(each, true)[0, 1] > 0.7
    assert true.sum() - 15 < arviz.loo(found).elpd_loo < true.sum() + 3
    shared = model.draws_[0].shared_atoms
    choices = model.draws_[0].atom_choices
    assert_allclose(shared[0, 0, 1, 0], np.mean(choices[..., 0, 0] == choices[..., 0, 1]))
    assert_array_equal(model.view_correlations_.diagonal(), 1)


@pytest.mark.parametrize("binary", [*slow(False), True])
def test_a_row_forms_likelihood_is_the_dense_gaussians_conditional(binary):
    from ssmtl_jax.notam2.modelling.model import label_log_likelihoods

    problem = oracle.tiny(binary, "row", atoms="isotropic")
    design = problem.design
    sites = {name: own[0] for name, own in oracle.prior_draws(design, 1).items()}
    weights, rows, noise = oracle.joint(sites, problem)
    covariance, u = rows @ weights @ rows.T + noise, RNG.normal(size=9)
    values = np.pad(u, (0, len(design.labels) - 9)) if binary else design.labels
    found = label_log_likelihoods(design, design.parameters(sites), values, None)
    slope = np.linalg.solve(covariance[1:, 1:], covariance[1:, 0])
    given = stats.norm(slope @ values[1:9], np.sqrt(covariance[0, 0] - slope @ covariance[1:, 0]))
    wanted = given.logpdf(design.labels[0]) - np.log(design.label_scale)
    if binary:
        wanted = (given.logsf if design.labels[0] > 0 else given.logcdf)(-design.label_mean)
    assert_allclose(found[0], wanted, rtol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [{}, *slow({"spike_probability": 0.2, "alpha_prior": (6, 2)})],
    ids=["default", "own"],
)
def test_links_are_even_under_the_prior(model, settings, optimized):
    design = oracle.tiny(atoms="isotropic", mode="graph", **settings).design
    sites = oracle.prior_draws(design, 12_000)
    is_slab = np.take_along_axis(np.array(sites["kinds"]), np.array(sites["choices"]), 1) != 0
    on, linked = is_slab[:, [0, 2, 5]], is_slab[:, 1] & is_slab[:, 0] & is_slab[:, 2]
    wanted = [linked[on[:, :2].all(1) & (on[:, 2] == third)].mean() for third in (0, 1)]
    assert_allclose(link_prior(design.settings, 3), wanted, atol=0.04)
    assert_allclose(on.mean(), 1 - design.settings.spike_probability, atol=0.02)
    links = np.einsum("d,vw->dvw", linked, [[0, 1, 0], [1, 0, 0], [0, 0, 0]])
    before_labels = dataclasses.replace(
        model.draws_[0], view_on=on[None], view_links=links[None], settings=design.settings
    )
    assert abs(before_labels.link_probabilities[0, 1] - 0.5) < 0.04


@pytest.mark.slow
@pytest.mark.parametrize(("tie", "least", "most"), [(0.95, 0.9, 1), (0, 0, 0.35)])
def test_many_coefficients_show_a_tie_or_rule_it_out(tie, least, most):
    rng, task = np.random.default_rng(1), np.arange(480) % 12
    weights = rng.multivariate_normal([0, 0], [[1, tie], [tie, 1]], (12, 6)).swapaxes(1, 2)
    X = rng.normal(size=(480, 12))
    y = np.sum(X * weights.reshape(12, 12)[task], axis=1) + 0.5 * rng.normal(size=480)
    options = {"num_chains": 2, "num_samples": 500, "atoms": "isotropic"}
    model = NOTAM2Regressor([range(6), range(6, 12)], **options).fit(X, y, task)
    print(model.view_links_[0, 1])
    assert least <= model.view_links_[0, 1] <= most
    ablated = clone(model).set_params(links=False).fit(X, y, task)
    assert not ablated.view_links_.any()
    assert_allclose(ablated.view_correlations_, np.eye(2), atol=1e-6)


@pytest.mark.parametrize(
    "wrong", [{"spike_probability": 1}, {"alpha_prior": 1}, {"beta_prior": (1, 0)}, {"links": "no"}]
)
def test_impossible_settings_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        notam2.Settings(**wrong)


@pytest.mark.slow
def test_several_classes_in_a_task_without_labels():
    kinds = pd.cut(SIGNAL + 0.2 * RNG.normal(size=200), [-99, -4.5, -2.5, 99], labels=[*"abc"])
    y, rows = kinds.where(Y.notna()), TABLE.site == 4
    model = NOTAM2Classifier(VIEWS, task_column="site", **SHORT).fit(TABLE, y)
    x = np.c_[TABLE.grams / 1000, TABLE.years / 10, TABLE.tree == "Oak"]
    pooled = OneVsRestClassifier(LogisticRegression()).fit(x[y.notna()], y.dropna())
    pooled = pooled.score(x[rows], kinds[rows])
    assert model.score(TABLE[rows], kinds[rows]) > pooled - 0.08
    (low, high), chances = (
        np.moveaxis(model.predict_interval(TABLE), 2, 0),
        model.predict_proba(TABLE),
    )
    assert ((low <= chances) & (chances <= high)).all()
    assert np.mean((high == chances) & (chances > 0.05)) < 0.01  # The draws hold them unaided.
    assert pd.DataFrame(model.coefficients(of_class="c")).query("column == 'grams'").low.min() > 0
    ax = plots.plot_view_inclusion(model, of_class="b")
    assert_allclose([bar.get_width() for bar in ax.patches], model.draws_[1].view_inclusion)
    with pytest.raises(ValueError, match="of_class must be one of"):
        plots.plot_view_links(model, of_class="z")
    plt.close("all")


def test_a_correlation_near_zero_is_drawn_without_a_sign():
    class Found:
        views_, view_links_ = [*"abc"], 0.9 * (1 - np.eye(3))
        view_correlations_ = np.array([[1, -0.02, -0.7], [-0.02, 1, 0.7], [-0.7, 0.7, 1]])

    red, _, blue, _ = np.moveaxis(plots.plot_view_links(Found).images[0].get_array(), 2, 0)
    assert np.sign(blue - red)[[0, 0, 1], [1, 2, 2]].tolist() == [0, -1, 1]
    plt.close("all")


@pytest.mark.parametrize(
    ("label", "classes", "counts"),
    [
        (1.0, None, [15, 0, 5]),
        (False, None, [15, 5, 0]),
        (None, None, [20, 0, 0]),
        ("mine", ["clutter", "mine"], [15, 0, 5]),
        ("mine", None, [15, 0, 0, 5]),
    ],
)
def test_a_task_of_one_class_or_none_is_drawn_as_it_is(label, classes, counts):
    ax = plots.plot_task(RNG.normal(size=(20, 2)), [label] * 5 + [None] * 15, classes=classes)
    assert [len(marks.get_offsets()) for marks in ax.collections[:-1]] == counts
    plt.close("all")


@pytest.mark.parametrize("has_equal_rows", [False, True])
def test_no_name_changes_the_first_papers_fit(has_equal_rows):
    X, y, task, _ = problems.table(sizes=(24, 24, 24))
    X = np.tile(X[:24], (3, 1)) if has_equal_rows else X
    fits = [
        SSMTLClassifier(num_centres=6).fit(X, y, names[task]).label_distributions_
        for names in (np.array([*"abc"]), np.array([*"cab"]), np.array([*"bac"]))
    ]
    assert_allclose(fits[1:], [fits[0]] * 2, atol=2e-3)


def test_turns_reorder_the_soft_dp():
    weights, turns = RNG.normal(size=(4, 3)), np.array([2, 0, 3, 1])
    eta, v, order = RNG.uniform(0.5, 2, (4, 4)), RNG.uniform(1, 2, 4), np.argsort(turns)
    eta += eta.T
    ours, plain = (
        sj.SoftDP(0.3, v, eta, turns=turns),
        sj.SoftDP(0.3, v[order], eta[order][:, order]),
    )
    assert_allclose(ours.log_density(weights), plain.log_density(weights[order]), rtol=1e-5)
    assert_allclose(ours.coupling(weights)[order][:, order], plain.coupling(weights[order]), 1e-4)


@pytest.mark.parametrize("basis", ["rbf", "linear"])
def test_the_likelihood_and_the_prior_are_those_that_were_fitted(basis, tmp_path):
    X, y, task, _ = problems.table()
    sj.save(SSMTLClassifier(basis=basis, num_centres=6).fit(X, y, task), tmp_path / "model")
    model = sj.load(tmp_path / "model")
    (likelihood,), (result,) = model.likelihoods(X, y, task), model.results_
    assert_allclose(
        sj.log_posterior(likelihood, model.prior_, result.params), result.objective, 1e-4
    )
    with pytest.raises(ValueError, match="Pass its table"):
        model.likelihoods(X[task > 0], y[task > 0], task[task > 0])

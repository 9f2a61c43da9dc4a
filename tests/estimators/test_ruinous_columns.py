"""One odd column, cell or task must not spoil a fit in silence."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax import notam2
from ssmtl_jax.estimators import AdaptiveMTLClassifier, NOTAM2Regressor, SSMTLClassifier
from ssmtl_jax.model_selection import task_scorer
from tests import problems
from tests.released.format_2 import SHORT

pytestmark = [
    pytest.mark.filterwarnings("error::UserWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
X, Y, TASK, TRUTH = problems.table(sizes=(200, 200, 200), width=3, labels=20)


def auc(model, x):
    return task_scorer()(model.fit(x, Y, TASK), x, TRUTH, TASK)


def beside_a_code(width):
    """Height, temperature and pressure in their units, and a useless one-hot code."""
    code = np.eye(width - 3)[np.random.default_rng(0).permutation(600) % (width - 3)]
    return np.c_[X * [10, 5, 900] + [170, 20, 101_000], code]


def with_code(rows, code=-9999):
    x = X.copy()
    x[rows, 1] = code
    return x


@pytest.mark.slow
def test_one_more_column_is_no_cliff_for_the_adaptive_model():
    assert auc(AdaptiveMTLClassifier(), beside_a_code(513)) > 0.88


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_measurements_in_a_sparse_view_keep_their_weight(store):
    tasks = sj.make_tasks(store(beside_a_code(513)), Y, TASK)
    scaled = notam2.fit_view_scaler(tasks)(tasks).times(np.eye(513))
    assert_allclose(scaled.mean(axis=0), 0, atol=1e-9)
    assert_allclose(scaled.var(axis=0).sum(), 1)
    assert_allclose(scaled[:, :3] / scaled[:, :3].std(0), (X - X.mean(0)) / X.std(0), atol=1e-6)
    assert_allclose(scaled[:, :3].var(axis=0), 1 / 6, rtol=0.01)


def test_a_code_in_unlabeled_cells_leaves_the_adaptive_model_unharmed():
    clean = auc(AdaptiveMTLClassifier(), X)
    assert auc(AdaptiveMTLClassifier(), with_code([50, 250, 450])) > clean - 0.01


@pytest.mark.parametrize(("rows", "code"), [([50], -5000), (slice(0, 600, 3), 800), ([7], 1e30)])
def test_models_that_standardize_name_a_column_with_extreme_values(rows, code):
    frame = pd.DataFrame(with_code(rows, code), columns=["a", "depth", "c"])
    with pytest.warns(UserWarning, match="Column 'depth' holds extreme values"):
        SSMTLClassifier(basis="linear", semi_supervised=False).fit(frame, Y, TASK)
    with pytest.warns(UserWarning, match="Column 'depth' holds extreme values"):
        notam2.fit_view_scaler(sj.make_tasks(frame), [["c"], ["a", "depth"]])
    with pytest.warns(UserWarning, match="Column 1 holds extreme values"):
        sj.fit_scaler(sparse.csr_array(frame))


def test_skew_counts_and_rare_flags_are_not_extreme():
    rng = np.random.default_rng(0)
    columns = rng.lognormal(size=600), rng.poisson(0.5, 600), np.arange(600) != 3, X[:, 0] ** 3
    assert sj.fit_scaler(np.column_stack(columns)).varies.all()


@pytest.mark.parametrize(
    "model", [SSMTLClassifier(), SSMTLClassifier(basis="linear"), AdaptiveMTLClassifier()], ids=str
)
def test_a_column_that_was_constant_in_the_fit_is_ignored(model):
    today, tomorrow = (np.c_[X, np.full(600, 1.7e9 + seconds)] for seconds in (0, 86_400))
    model.fit(today, Y, TASK)
    assert_allclose(model.predict_proba(tomorrow, TASK), model.predict_proba(today, TASK))


@pytest.mark.parametrize("table", [X, beside_a_code(600)])
def test_views_and_wide_tables_ignore_such_a_column_too(table):
    today, tomorrow = (
        sj.make_tasks(sparse.csr_array(np.c_[table, np.full(600, 1.7e9 + seconds)]))
        for seconds in (0, 86_400)
    )
    views, scaler = notam2.fit_view_scaler(today), sj.fit_scaler(today.features)
    assert abs(views(today).values - views(tomorrow).values).max() == 0
    assert abs(scaler(today.features) - scaler(tomorrow.features)).max() == 0


@pytest.mark.slow
def test_a_task_in_other_units_is_named_and_can_be_scaled_apart():
    signal, units = X[:, 0] + X[:, 1], np.where(TASK == 1, 1000, 1)
    noisy = units * (signal + 0.2 * np.random.default_rng(0).normal(size=600))
    y, names = np.where(np.isnan(Y), np.nan, noisy), np.array(["p", "q", "r"])[TASK]
    model = NOTAM2Regressor(atoms="isotropic", **SHORT | {"num_warmup": 60})
    with pytest.raises(UserWarning, match=r"tasks \['q'\].*target_scaling='task'"):
        model.fit(X, y, names)
    with pytest.raises(UserWarning, match=r"tasks \['q'\]"):
        model.fit(X, y / units**2, names)
    with pytest.raises(ValueError, match="unlabeled=-9999"):
        model.fit(X, np.where(np.arange(600) == 99, -9999, y / units), names)
    model.set_params(target_scaling="task").fit(X, y, names)
    assert np.sqrt(np.mean((model.predict(X, names) / units - signal) ** 2)) < 0.25
    low, high = model.predict_interval(X, names).T
    assert 0.8 < np.mean((low < noisy) & (noisy < high)) < 0.99

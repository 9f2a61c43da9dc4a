"""The adaptive regressor, as a user meets it. Most fits have one shape, and so one compilation."""

import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import ssmtl_jax as sj
from ssmtl_jax.adaptive import additive
from ssmtl_jax.estimators import AdaptiveMTLRegressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG, ROWS = np.random.default_rng(0), 900
TABLE = pd.DataFrame(
    {
        "dose": RNG.normal(size=ROWS),
        "income": RNG.lognormal(10, 1, ROWS),
        "tree": RNG.choice(["oak", "ash", "elm"], ROWS),
        "idle": np.where(RNG.random(ROWS) < 0.2, np.nan, RNG.normal(size=ROWS)),
        "site": np.arange(ROWS) % 6,
    }
)
SIGNAL = np.sin(2 * TABLE.dose) + (TABLE.income > 3e4) + (TABLE.tree == "oak") + 0.2 * TABLE.site
SIGNAL, NOISE = SIGNAL.to_numpy(), 0.25 * RNG.normal(size=ROWS)
TRUTH, LABELED, FIRST = SIGNAL + NOISE, np.arange(ROWS) < 120, (TABLE.site == 0).to_numpy()


def fit(table=TABLE, truth=TRUTH, **options):
    return AdaptiveMTLRegressor(task_column="site", **options).fit(
        table, np.where(LABELED, truth, np.nan)
    )


def error(predicted, rows=slice(None)):
    return np.sqrt(np.mean((predicted - SIGNAL)[rows] ** 2))


def coverage(model, truth, rows=True, table=TABLE):
    low, high = model.predict_interval(table).T
    return np.mean(((low <= truth) & (truth <= high))[rows & ~LABELED])


@pytest.fixture(scope="module")
def model():
    return fit()


def test_a_curve_a_step_a_category_and_levels_are_found(model):
    assert error(model.predict(TABLE)) < 0.27
    assert 0.85 < coverage(model, TRUTH) < 0.95
    assert model.column_kinds_ == {
        "dose": "number",
        "income": "number",
        "tree": "category",
        "idle": "number",
    }
    assert model.sharing_.min() > 0.8


def test_order_units_names_and_the_library_change_nothing(model):
    order = np.random.default_rng(1).permutation(ROWS)
    other = TABLE.assign(
        dose=1e6 - 1e3 * TABLE.dose,
        income=TABLE.income / 7,
        tree=TABLE.tree.map({"oak": "a", "ash": "z", "elm": "m"}),
        site=TABLE.site.map(dict(enumerate("fbdace"))),
    ).iloc[order, ::-1]
    y = np.where(LABELED, 50 * TRUTH - 9, np.nan)[order]
    found = AdaptiveMTLRegressor(task_column="site").fit(pl.from_pandas(other), y).predict(other)
    assert_allclose((found + 9) / 50, model.predict(TABLE)[order], atol=0.01)


def test_codes_in_cells_and_a_wild_target_do_no_harm(model):
    coded = TABLE.assign(dose=TABLE.dose.mask(np.isin(np.arange(ROWS), [300, 400, 500]), -9999))
    clean = error(model.predict(TABLE))
    assert error(fit(coded).predict(TABLE)) < clean + 0.01
    assert error(fit(truth=np.r_[-5000, TRUTH[1:]]).predict(TABLE)) < clean + 0.03


@pytest.mark.parametrize("units", [1000, 1e-3])
def test_a_task_in_other_units_harms_no_task(units, model):
    scale = np.where(FIRST, units, 1)
    predicted = fit(truth=TRUTH * scale).predict(TABLE) / scale
    assert error(predicted, ~FIRST) < error(model.predict(TABLE), ~FIRST) + 0.04
    assert error(predicted, FIRST) < 0.4


@pytest.mark.slow
def test_a_task_with_four_times_the_noise_gets_wider_intervals():
    found = []
    for seed in range(6):
        noisy = SIGNAL + np.where(FIRST, 1, 0.25) * np.random.default_rng(seed).normal(size=ROWS)
        model = fit(truth=noisy)
        found.append([coverage(model, noisy, FIRST), coverage(model, noisy, ~FIRST)])
    loud, quiet = np.mean(found, axis=0)
    print(f"coverage {loud:.3f} in the noisy task, and {quiet:.3f} in the others")
    assert loud > 0.8
    assert 0.86 < quiet < 0.94


def test_unseen_levels_tasks_and_blanks_widen_the_interval_and_stay_sensible(model):
    width = np.ptp(model.predict_interval(TABLE), axis=1).mean()
    assert np.ptp(model.predict_interval(TABLE.assign(site=99)), axis=1).mean() > width
    for strange in (TABLE.assign(site=99), TABLE.assign(tree="yew"), TABLE.assign(income=None)):
        assert error(model.predict(strange)) < 0.65
    assert np.abs(model.predict(TABLE.assign(dose=1e300))).max() < 10


def test_a_weight_of_two_is_two_labels_and_of_zero_none():
    y, weights = np.where(LABELED, TRUTH, np.nan), np.ones(ROWS)
    weights[:4], weights[4] = 2, 0
    weighted = AdaptiveMTLRegressor(task_column="site").fit(
        TABLE, np.where(weights, y, 9), sample_weight=weights
    )
    repeated = fit().update(TABLE[:4], TRUTH[:4], mode="add")
    repeated.update(TABLE[4:5], mode="withdraw")  # which learns the hyperparameters again
    assert_allclose(weighted.predict(TABLE), repeated.predict(TABLE), atol=0.02)


def test_the_labelling_loop_with_ids_files_and_a_new_task(model, tmp_path):
    table, y = TABLE.assign(id=np.arange(ROWS)), np.where(LABELED, TRUTH, np.nan)
    own = AdaptiveMTLRegressor(task_column="site", id_column="id").fit(table[~FIRST], y[~FIRST])
    own.update(table[FIRST], y[FIRST])
    assert own.tasks_.tolist() == list(range(6))
    assert np.abs(own.predict(table) - model.predict(TABLE)).mean() < 0.02
    sj.save(own, tmp_path / "model")
    for copy in (sj.load(tmp_path / "model"), pickle.loads(pickle.dumps(own))):
        assert_array_equal(copy.predict_interval(table), own.predict_interval(table))
    rows = copy.suggest(table, count=6)
    assert len(set(rows) - set(range(120))) == 6
    widths = np.ptp(copy.predict_interval(table), axis=1)
    assert widths[rows].mean() > widths.mean()
    assert np.bincount(TABLE.site[copy.suggest(table, count=2, per_task=True)]).tolist() == [2] * 6
    copy.update(table.iloc[[0, *rows]], TRUTH[[1, *rows]])
    held = copy.model_.labeled
    assert (held.num_rows, held.labels[held.row_ids == "0"]) == (126, TRUTH[1])


def test_rounded_rows_with_blanks_are_refused():
    with pytest.raises(ValueError, match="as if they had been rounded"):
        fit().update(TABLE[:8].round(4), TRUTH[:8])


class Waiting(additive.Family):
    def log_prob(self, f, y, task):
        return -f[0] - y * jnp.exp(-f[0])

    def mean(self, mean, variance, task):
        return jnp.exp(mean[0] + variance[0] / 2)


def test_a_family_of_the_users_own_with_a_progress_bar(tmp_path, capsys, monkeypatch):
    model = fit(
        truth=np.random.default_rng(5).exponential(np.exp(SIGNAL)), target=Waiting(), progress=True
    )
    assert "14/14" in capsys.readouterr().err
    monkeypatch.setattr("ssmtl_jax._core.progress._PATIENCE", 0)
    model.predict(TABLE)
    assert "predicting" in capsys.readouterr().err
    model.set_params(progress=False).predict(TABLE)
    assert not capsys.readouterr().err
    assert error(np.log(pickle.loads(pickle.dumps(model)).predict(TABLE))) < 0.65
    with pytest.raises(TypeError, match="Cannot save a Waiting"):
        sj.save(model, tmp_path / "model")


@pytest.mark.slow
def test_counts_with_an_exposure():
    years = np.random.default_rng(2).uniform(0.2, 20, ROWS)
    table, counts = (
        TABLE.assign(years=years),
        stats.poisson(years * np.exp(SIGNAL)).rvs(random_state=0),
    )
    model = fit(table, counts, target="count", exposure_column="years")
    assert error(np.log(model.predict(table) / years)) < 0.3
    assert_allclose(
        model.predict(table.assign(years=2 * years)), 2 * model.predict(table), rtol=1e-4
    )
    assert 0.86 < coverage(model, counts, table=table) < 0.98


@pytest.mark.slow
def test_many_labels_go_through_inducing_rows(tmp_path):
    config = additive.Config(
        max_learning_labels=128, max_exact_labels=128, shared_inducing_rows=96, own_inducing_rows=16
    )
    noisy = SIGNAL + np.where(FIRST, 4, 1) * NOISE
    model = AdaptiveMTLRegressor(task_column="site", config=config).fit(TABLE[:700], noisy[:700])
    assert error(model.predict(TABLE), slice(700, None)) < 0.22
    assert 0.85 < coverage(model, noisy, FIRST) < 0.95
    assert error(model.predict(TABLE.assign(site=99))) < 0.5
    assert (model.suggest(TABLE, count=3) >= 700).all()
    sj.save(model, tmp_path / "model")
    assert_array_equal(sj.load(tmp_path / "model").predict(TABLE), model.predict(TABLE))


@pytest.mark.slow
def test_free_text_and_an_id_with_many_levels(tmp_path):
    rng, words = np.random.default_rng(3), [f"word{number}" for number in range(30)]
    is_good, maker = rng.random(ROWS) < 0.5, rng.integers(40, size=ROWS)
    notes = [" ".join([*rng.choice(words, 4), "fine" if good else "broken"]) for good in is_good]
    table, truth = TABLE[["site"]].assign(notes=notes, maker=maker), 2 * is_good + maker % 2
    model = fit(table, truth + NOISE, categorical_features=["maker"])
    assert model.column_kinds_ == {"notes": "text", "maker": "category"}
    assert np.std(model.predict(table) - truth) < 0.35
    sj.save(model, tmp_path / "model")
    assert_array_equal(sj.load(tmp_path / "model").predict(table), model.predict(table))


@pytest.mark.parametrize("width", [200, 512, 900])
@pytest.mark.slow
def test_measurements_beside_a_wide_code_keep_their_weight(width):
    code = sparse.eye_array(width, format="csr")[
        np.random.default_rng(4).integers(width, size=ROWS)
    ]
    X = sparse.hstack([np.c_[TABLE.dose, TABLE.income, TABLE.tree == "oak"], code])
    model = AdaptiveMTLRegressor().fit(X, np.where(LABELED, TRUTH, np.nan), TABLE.site)
    assert error(model.predict(X, TABLE.site)) < 0.33
    assert_allclose(model.predict(X.toarray(), TABLE.site), model.predict(X, TABLE.site), atol=1e-4)


@pytest.mark.parametrize("y", [[3.0, None, None], [3.0, 3.0, 3.0]])
def test_one_value_and_constant_columns_give_that_value(y):
    assert_allclose(AdaptiveMTLRegressor().fit([[1, "a"]] * 3, y).predict([[2, "b"]]), 3, atol=0.01)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"target": "counts"}, {}, "target must be one of"),
        ({"target": "count"}, {}, "labels are whole numbers"),
        ({"exposure_column": "dose"}, {}, "exposure is for counts"),
        ({"target": "count", "exposure_column": "dose"}, {}, "must be above zero"),
        ({"categorical_features": ["nope"]}, {}, "unknown column 'nope'"),
        ({"column_kinds": {"dose": "float"}}, {}, "kind must be one of"),
        ({"column_kinds": {"tree": "number"}}, {}, "Column 'tree' holds plain numbers"),
        ({}, {"dose": np.inf}, "infinity in row 0, column 'dose'"),
    ],
)
def test_bad_input_is_named(options, change, message):
    with pytest.raises(ValueError, match=message):
        fit(TABLE.assign(**change), **options)


@pytest.mark.parametrize(
    ("count", "seed"),
    [
        (400, 54),
        (400, 56),
        pytest.param(4000, 0, marks=pytest.mark.slow),
        pytest.param(15_000, 1, marks=pytest.mark.slow),
    ],
)
def test_targets_without_noise_are_fitted_in_float32(count, seed):
    rng, row = np.random.default_rng(seed), np.arange(count)
    X = np.c_[rng.uniform(0, 10, count), rng.integers(4, size=count)]
    y = X[:, 0] + np.array([0, 0, 3, -3])[X[:, 1].astype(int)]
    is_labeled = row % 10 < 1 + 4 * (row >= 0.9 * count)
    model = AdaptiveMTLRegressor().fit(X, np.where(is_labeled, y, np.nan))
    assert model.score(X, y) > (0.99 if count < 1000 else 0.9999)

"""scikit-learn's own checks, and its tools.

The checks use a score of table shapes, and each is a compilation, so most are slow tests.
"""

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator, estimator_checks_generator

from ssmtl_jax import estimators
from ssmtl_jax.model_selection import TaskKFold, task_scorer
from tests import problems

EXPECTED_FAILURES = {
    "check_supervised_y_2d": "a column of labels is read without a warning",
}
ADDITIVE_FAILURES = {
    "check_methods_subset_invariance": "float32 rounds differently in blocks of other sizes",
    "check_sample_weight_equivalence_on_dense_data": "a row of weight zero shapes the encoding",
    "check_sample_weight_equivalence_on_sparse_data": "as for dense data",
    "check_supervised_y_no_nan": "a y of nothing but NaN starts a model that can suggest labels",
}
SHORT = {
    "num_chains": 1,
    "num_warmup": 15,
    "num_samples": 16,
    "atoms": "isotropic",
    "truncation": 3,
}
MODELS = [
    estimators.SSMTLClassifier(),
    estimators.AdaptiveMTLClassifier(),
    estimators.AdaptiveMTLRegressor(),
    estimators.NOTAM2Classifier(**SHORT),
    estimators.NOTAM2Regressor(**SHORT),
]


def name(model):
    return type(model).__name__


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS, ids=name)
def test_all_of_scikit_learns_checks(model):
    is_additive = name(model).startswith("Adaptive")
    expected = EXPECTED_FAILURES | (ADDITIVE_FAILURES if is_additive else {})
    results = check_estimator(model, expected_failed_checks=expected, on_fail=None)
    jax.clear_caches()  # A process can hold only so many compiled programs.
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS, ids=name)
def test_the_checks_that_need_no_fit(model):
    from sklearn.utils import estimator_checks as checks

    for check in (
        checks.check_estimator_cloneable,
        checks.check_estimator_repr,
        checks.check_no_attributes_set_in_init,
        checks.check_parameters_default_constructible,
        checks.check_do_not_raise_errors_in_init_or_set_params,
        checks.check_estimators_unfitted,
        checks.check_set_params,
        checks.check_requires_y_none,
    ):
        check(name(model), model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", MODELS[:3], ids=name)
def test_some_checks_that_fit(model):
    wanted = "dtypes", "fit_idempotent", "pickle", "dont_overwrite", "n_features_in", "nan_inf"
    found = [
        (estimator, check)
        for estimator, check in estimator_checks_generator(model)
        if any(part in getattr(check, "func", check).__name__ for part in wanted)
    ]
    assert len(found) > 5
    for estimator, check in found:
        check(estimator)


@pytest.mark.parametrize("rows", [slice(None), slice(3, 4)], ids=["all", "one"])
@pytest.mark.parametrize("value", [np.inf, -np.inf])
@pytest.mark.parametrize("model", MODELS, ids=name)
def test_an_infinite_label_is_refused_by_its_row(model, value, rows):
    X, y = np.random.default_rng(0).normal(size=(10, 2)), np.arange(10.0) % 2
    y[rows] = value
    with pytest.raises(ValueError, match=rf"infinit.* in row {rows.start or 0}\b"):
        clone(model).fit(X, y)


def test_a_pipeline_in_a_grid_search_prefers_the_sensible_prior():
    X, y, task, truth = problems.table(sizes=(30, 25, 28), labels=12)
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(site=np.array(list("pqr"))[task])
    frame.loc[20, "a"] = np.nan
    fill = ColumnTransformer(
        [("fill", SimpleImputer(), ["a", "b"])],
        remainder="passthrough",
        verbose_feature_names_out=False,
    )
    model = make_pipeline(
        fill.set_output(transform="pandas"), estimators.SSMTLClassifier(task_column="site")
    )
    grid = {"ssmtlclassifier__v": [0.01, 2.0], "ssmtlclassifier__prior": ["independent"]}
    folds, scorer = TaskKFold(3, task_column="site"), task_scorer("neg_log_loss")
    search = GridSearchCV(model, grid, cv=folds, scoring=scorer, error_score="raise").fit(frame, y)
    assert search.best_params_["ssmtlclassifier__v"] == 2
    assert np.mean(search.predict(frame) == truth) > 0.75
    assert search.best_estimator_[-1].feature_names_in_.tolist() == ["a", "b", "site"]

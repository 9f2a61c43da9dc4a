"""Several groupings, nested or crossed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLRegressor, SSMTLClassifier
from ssmtl_jax.model_selection import TaskKFold
from ssmtl_jax.relations.groupings import TASK, find_groupings, group_levels

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
RNG = np.random.default_rng(0)
SCHOOL = np.arange(240) % 30
TABLE = pd.DataFrame({"x": RNG.normal(size=240), "school": SCHOOL, "district": SCHOOL % 6})
TABLE["rater"] = RNG.choice(list("abcdefghijklmnopqrst"), 240)
TABLE["budget"] = RNG.normal(size=30)[SCHOOL]
DISTRICTS, RATERS = np.array([-2, 2, 0, 1, -1, 0]), 0.8 * RNG.normal(size=20)
SIGNAL = TABLE.x + DISTRICTS[TABLE.district] + RATERS[pd.factorize(TABLE.rater)[0]] + TABLE.budget
Y = SIGNAL + 0.2 * RNG.normal(size=30)[SCHOOL] + 0.3 * RNG.normal(size=240)
IS_FITTED, GROUPINGS = SCHOOL < 24, ["school", "district", "rater"]


def fit(table=TABLE, groupings=GROUPINGS):
    return AdaptiveMTLRegressor(task_column=groupings).fit(
        table[IS_FITTED], Y[IS_FITTED].to_numpy()
    )


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.mark.slow
def test_an_unseen_school_is_predicted_from_its_district_raters_and_budget(model):
    new = TABLE[~IS_FITTED]
    assert np.sqrt(np.mean((model.predict(new) - SIGNAL[~IS_FITTED]) ** 2)) < 0.35
    elsewhere = new.assign(district=99)
    widths = [np.diff(model.predict_interval(table)).mean() for table in (new, elsewhere)]
    assert widths[1] > 2 * widths[0]


def test_each_grouping_has_its_scale(model):
    scales = model.grouping_scales_
    assert scales["district"] > scales["rater"] > 2 * scales["school"]
    assert (model.tasks_.tolist(), model.sharing_.shape) == (list(range(24)), (24, 24))
    assert model.column_kinds_["district"] == model.column_kinds_["rater"] == "group"
    assert model.score(TABLE, Y) > 0.85
    assert len(list(TaskKFold(3, task_column=GROUPINGS).split(TABLE, Y))) == 3


def test_names_of_levels_and_saving_change_nothing(model, tmp_path):
    renamed = TABLE.assign(district="d" + (5 - TABLE.district).astype(str), rater=TABLE.rater * 2)
    assert_allclose(fit(renamed).predict(renamed), model.predict(TABLE), atol=0.01)
    sj.save(model, tmp_path / "model")
    loaded = sj.load(tmp_path / "model")
    assert_array_equal(loaded.predict(TABLE), model.predict(TABLE))
    assert loaded.grouping_scales_ == model.grouping_scales_


def test_a_sparse_table_names_the_same_levels():
    numbers = TABLE.assign(rater=pd.factorize(TABLE.rater)[0]).to_numpy(float)
    model = fit(numbers, [1, 2, 3])
    assert_allclose(model.predict(sparse.csr_array(numbers)), model.predict(numbers), atol=1e-4)


def test_a_pair_of_codes_is_hashed_as_in_exact_arithmetic():
    first, second = RNG.integers(-(2**31), 2**31, (2, 999), dtype=np.int32)
    wanted = (48_271 * first.astype(int) + second) % (2**31 - 1)
    assert (group_levels({0: first, 1: second}, (0, 1)) == wanted).all()


def test_only_combinations_that_are_groups_of_their_own_are_added():
    school, pupil = np.divmod(np.arange(600), 30)
    table = school // 5, pupil // 10, pupil
    assert find_groupings({TASK: school, 0: table[0]}) == ((0,),)  # districts
    assert find_groupings({TASK: school, 1: table[1]}) == (
        (1,),
        (TASK, 1),
    )  # classes 0 to 2 in each school
    assert find_groupings({TASK: school, 2: table[2]}) == (
        (2,),
    )  # crossed, with one row for each pair


@pytest.mark.parametrize(
    ("estimator", "columns", "message"),
    [
        (AdaptiveMTLRegressor, ["school", "school"], "named twice"),
        (AdaptiveMTLRegressor, ["school", "region"], "unknown column 'region'"),
        (AdaptiveMTLRegressor, [], "list 1 to 8"),
        (AdaptiveMTLRegressor, SCHOOL, "pass task= to fit"),
        (SSMTLClassifier, GROUPINGS, "takes one task_column"),
    ],
)
def test_bad_groupings_are_refused(estimator, columns, message):
    with pytest.raises(ValueError, match=message):
        estimator(task_column=columns).fit(TABLE, Y > 0)

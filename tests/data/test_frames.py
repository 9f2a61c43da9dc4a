"""pandas, polars and pyarrow tables take one path."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier, SSMTLClassifier
from ssmtl_jax.model_selection import TaskKFold, task_cross_val_predict
from tests import problems
from tests.marks import slow

X, Y, TASK, _ = problems.table()
NOON = datetime.datetime(2024, 1, 4, 12)
SITES = {
    "text": np.array(["east", "north", "west"])[TASK].tolist(),
    "large": (2**60 + TASK).tolist(),
    "day": [NOON.date() + datetime.timedelta(int(task)) for task in TASK],
    "zoned": [NOON.replace(tzinfo=datetime.UTC) + datetime.timedelta(int(task)) for task in TASK],
}
COLUMNS = {
    "real": X[:, 0].tolist(),
    "whole": (9 * X[:, 1]).astype(int).tolist(),
    "flag": (X[:, 1] > 0).tolist(),
    "price": [Decimal(f"{value:.2f}") for value in X[:, 0] ** 2],
    "y": [None if np.isnan(y) else ["ham", "spam"][int(y)] for y in Y],
}


def frames(site):
    """Pairs of X and y."""
    columns = COLUMNS | {"site": SITES[site]}
    pandas, polars, arrow = pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns)
    nullable = pandas.convert_dtypes().astype({"y": "category"})
    return [
        (pandas.drop(columns="y"), pandas.y),
        (nullable.drop(columns="y"), nullable.y),
        (polars.drop("y"), polars["y"].cast(pl.Categorical)),
        (arrow.drop_columns("y"), arrow["y"]),
        (arrow.drop_columns("y"), arrow["y"].dictionary_encode()),
    ]


@pytest.mark.parametrize("site", SITES)
@pytest.mark.parametrize("estimator", [SSMTLClassifier, *slow(AdaptiveMTLClassifier)])
def test_one_table_gives_one_fit_in_each_library(estimator, site):
    (table, y), *others = frames(site)
    wanted = estimator(task_column="site").fit(table, y)
    for other, labels in others:
        model = estimator(task_column="site").fit(other, labels)
        assert_array_equal(model.label_distributions_, wanted.label_distributions_)
        assert_array_equal(wanted.predict_proba(other), wanted.predict_proba(table))
        assert model.score(other, labels) == wanted.score(table, y)
        assert model.feature_columns_ == ("real", "whole", "flag", "price")


def test_folds_keep_the_kind_of_table():
    found = []
    for table, y in frames("text"):
        assert type(TaskKFold(2, task_column="site").with_unlabeled_copies(table, y)[0]) is type(
            table
        )
        found.append(task_cross_val_predict(SSMTLClassifier(task_column="site"), table, y, cv=2))
    assert (np.array(found) == found[0]).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1, None], "NaN in row 1, column 'a'"),
        ([True, None], "NaN in row 1, column 'a'"),
        (["1", "n/a"], "'a' holds text, such as 'n/a'"),
        ([NOON, NOON], "'a' holds dates"),
    ],
)
def test_each_library_gets_the_same_message(frame, column, message):
    with pytest.raises(ValueError, match=message):
        sj.make_tasks(frame({"a": column}))


def test_lazy_frames_and_repeated_names_are_refused():
    with pytest.raises(ValueError, match=r"X.collect\(\)"):
        sj.make_tasks(pl.LazyFrame({"a": [1]}))
    with pytest.raises(ValueError, match="'a' 2 times"):
        sj.make_tasks(pd.DataFrame([[1, 2]], columns=["a", "a"]))

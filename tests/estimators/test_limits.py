import numpy as np
import pytest
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax.estimators import AdaptiveMTLClassifier, NOTAM2Regressor, SSMTLClassifier


def table(rows, columns):
    if columns <= 1000:
        return np.random.default_rng(0).normal(size=(rows, columns))
    spread = np.arange(rows) * (columns // rows)
    return sparse.csr_array((np.ones(rows), spread, np.arange(rows + 1)), (rows, columns))


def single_columns(count):
    return [[column] for column in range(count)]


@pytest.mark.parametrize(
    ("model", "shape", "tasks", "classes", "message"),
    [
        (SSMTLClassifier(basis="linear"), (20_000, 100_000), 1, 2, "GiB.*semi_supervised=False"),
        (SSMTLClassifier(basis="linear"), (1000, 10**6), 500, 2, "weights for each of 500 tasks"),
        (SSMTLClassifier(num_centres=4000), (200_000, 1), 1, 2, "Lower num_centres"),
        (SSMTLClassifier(num_centres=1000), (1000, 10**6), 1, 2, "Lower num_centres"),
        (SSMTLClassifier(), (300_000, 1), 1, 900, "rows in 900 classes"),
        (AdaptiveMTLClassifier(), (5000, 1), 1, 5000, "not a row id"),
        (AdaptiveMTLClassifier(), (50_000, 1), 1, 900, "50,000 labels"),
        (NOTAM2Regressor(single_columns(200)), (20, 200), 1, 20, "200 views"),
        (NOTAM2Regressor(single_columns(100)), (500, 100), 10, 500, r"roughly [\d,]+ hours"),
    ],
)
def test_a_problem_too_large_to_hold_is_refused(model, shape, tasks, classes, message):
    rows = np.arange(shape[0])
    with pytest.raises(sj.ProblemTooLargeError, match=message):
        model.fit(table(*shape), rows % classes, rows % tasks)

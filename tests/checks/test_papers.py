"""The checks that apply to the papers' estimators."""

import pytest

from ssmtl_jax.checks import PAPERS, Case
from tests.checks.running import each_check, run

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@each_check([Case(own) for own in PAPERS])
def test_estimator(case, check):
    run(case, check)

"""The list of checks: every method, for each target of the classifier."""

from sklearn.base import is_classifier

from ssmtl_jax.checks import TARGETS, Case
from tests.checks.running import each_check, run


@each_check([Case(own) for own in TARGETS if is_classifier(own.estimator)])
def test_target(case, check):
    run(case, check)

"""The list of checks. `make test` runs two cases, `make test-checks` each target, and
`make test-slow` the covering set.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ssmtl_jax import checks, explain
from ssmtl_jax.adaptive import additive
from ssmtl_jax.checks import PAPERS, SHAPES, SOLVERS, TARGETS, Case, transformations
from ssmtl_jax.estimators import AdaptiveMTLRegressor
from tests.conftest import UNOPTIMIZED

QUICK = "two classes", "real"
MARKS = {Case(own): () if own.name in QUICK else (pytest.mark.checks,) for own in TARGETS + PAPERS}
MARKS |= dict.fromkeys(checks.covering_cases(), (pytest.mark.covering,))

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
trial_of = functools.lru_cache(1)(checks.Trial)


def as_users_have_it(function):
    """`jax.jit`, without the settings by which the tests compile sooner."""
    options = {"xla_cpu_use_fusion_emitters": True} if jax.__version_info__ < (0, 11) else {}

    def call(*arguments):
        before = jax.config.read(UNOPTIMIZED)
        jax.config.update(UNOPTIMIZED, False)
        try:
            return jax.jit(function, compiler_options=options)(*arguments)
        finally:
            jax.config.update(UNOPTIMIZED, before)

    return call


@pytest.mark.parametrize(
    ("case", "check"),
    [
        # A case's checks go to one worker, which fits it once.
        pytest.param(case, check, marks=[*marks, pytest.mark.xdist_group(repr(case))])
        for case, marks in MARKS.items()
        for check in checks.CHECKS
        if check.applies_to(case)
    ],
    ids=repr,
)
def test_check(case, check, monkeypatch):
    monkeypatch.setattr(transformations, "users_jit", as_users_have_it)
    check(trial_of(case))


def test_each_possible_pair_meets():
    met = {
        frozenset(pair)
        for case in checks.covering_cases()
        for pair in itertools.combinations([case.target.name, *case.shapes, case.solver], 2)
    }
    names = [target.name for target in TARGETS]
    wanted = [
        *itertools.product(names, [*SHAPES, *SOLVERS]),
        *itertools.product(SHAPES, SOLVERS),
        *itertools.combinations(SHAPES, 2),
    ]
    impossible = {(name, "matrix") for name in ("binomial", "censored", "measured")}
    impossible |= {("groupings", "inducing"), ("matrix", "inducing")}
    assert {pair for pair in wanted if frozenset(pair) not in met} == impossible


@pytest.mark.slow
@pytest.mark.parametrize("case", checks.covering_cases(TARGETS[6:7]), ids=repr)
def test_a_case_takes_the_solver_that_it_names(case):
    assert type(checks.Trial(case).model.model_.problem.solver).__name__.lower() == case.solver


def test_a_blank_interval_fails_its_check(monkeypatch):
    found = explain.Table({"estimate": [1.0], "low": [np.nan], "high": [np.nan]}, "Slopes")
    monkeypatch.setattr(explain, "slopes", lambda *given, **options: found)
    slopes = [one for one in checks.CHECKS if "a_slope" in repr(one)]
    assert checks.run([Case(TARGETS[0])], slopes)["passed"].tolist() == [False]


class Laplace(additive.Family):
    log_scale: float = -1.0

    def log_prob(self, f, y, task):
        return jax.scipy.stats.laplace.logpdf(y, f[0], jnp.exp(self.log_scale))

    def sample(self, key, f, task):
        return f[0] + jnp.exp(self.log_scale) * jax.random.laplace(key)


class WithAWrongMean(Laplace):
    def mean(self, mean, variance, task):
        return mean[0] + 1


class WithNoMean(Laplace):
    def mean(self, mean, variance, task):
        return jnp.sqrt(mean[0])


@pytest.mark.checks
def test_a_users_family_passes():
    assert checks.check_family(Laplace()) is None


@pytest.mark.slow
def test_a_users_family_is_told_of_its_fault():
    with pytest.raises(AssertionError, match="draws_agree_with_predictions"):
        checks.check_family(WithAWrongMean())


def test_no_nan_leaves_in_silence():
    X = np.linspace(-1, 1, 40)[:, None]
    model = AdaptiveMTLRegressor(WithNoMean()).fit(X, X[:, 0])
    for ask in (model.predict, functools.partial(explain.slopes, model)):
        with pytest.raises(FloatingPointError, match="predictions are not finite"):
            ask(X)
    with pytest.raises(ValueError, match="statistic is not finite"):
        explain.group_means(model, X, X[:, 0], statistic=lambda values: np.nan)

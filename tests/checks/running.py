"""What the files share that run the list of checks. They are apart so that both cores work."""

import functools

import jax
import pytest

from ssmtl_jax import checks
from ssmtl_jax.checks import transformations
from tests.conftest import UNOPTIMIZED

trial_of = functools.lru_cache(1)(lambda name: checks.Trial(_CASES[name]))
_CASES = {}


def each_check(cases):
    """Parametrize a test by `case` and `check`, so that a case's checks follow one another."""
    _CASES.update({repr(case): case for case in cases})
    pairs = [(repr(case), one) for case in cases for one in checks.CHECKS if one.applies_to(case)]
    return pytest.mark.parametrize(("case", "check"), pairs, ids=str)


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


def run(case, check):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformations, "users_jit", as_users_have_it)
        check(trial_of(case))

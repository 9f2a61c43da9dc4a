"""The package keeps the shape that docs/development.md describes."""

import importlib
import inspect
import operator
import re
from pathlib import Path

import jaxtyping
import numpy as np
import pytest

import ssmtl_jax as sj
from ssmtl_jax import _aliases, notam2
from tests import shapes


def test_few_modules_lie_loose():
    assert len(list(Path(sj.__file__).parent.glob("*.py"))) <= 8


@pytest.mark.parametrize(("old", "new"), _aliases.MOVED.items())
def test_an_old_path_is_the_same_module(old, new):
    module = importlib.import_module(f"ssmtl_jax.{new}")
    assert importlib.import_module(f"ssmtl_jax.{old}") is operator.attrgetter(old)(sj) is module


@pytest.mark.parametrize(
    "module", [sj, sj.adaptive, sj.adaptive.additive, notam2], ids=lambda module: module.__name__
)
def test_each_public_function_says_where_it_runs(module):
    values = {name: getattr(module, name) for name in module.__all__}
    functions = {name: v for name, v in values.items() if callable(v) and not inspect.isclass(v)}
    assert len(functions) >= 5
    assert [
        name for name, f in functions.items() if not re.search("host|raceable", f.__doc__)
    ] == []


def test_the_shape_checker_notices_a_wrong_shape():
    checked = jaxtyping.jaxtyped(inspect.unwrap(sj.eta_from_kernel), typechecker=shapes.check)
    assert checked(np.ones((2, 2))).shape == (2, 2)
    with pytest.raises(jaxtyping.TypeCheckError):
        checked(np.ones((2, 3)))

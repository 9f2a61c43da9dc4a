"""The package keeps the shape that docs/development.md describes."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import jaxtyping
import numpy as np
import pytest

import ssmtl_jax as sj
from ssmtl_jax import notam2
from tests import shapes


def test_few_modules_lie_loose():
    assert len(list(Path(sj.__file__).parent.glob("*.py"))) <= 8


@pytest.mark.slow
def test_only_loading_imports_what_old_files_need(tmp_path):
    program = (
        "import sys, pickle, ssmtl_jax as sj; from ssmtl_jax import estimators, explain;"
        "model = estimators.AdaptiveMTLRegressor().fit([[1.0], [2.0], [3.0]], [1, 2, 3]);"
        "sj.save(model, 'model'); sj.load('model'); pickle.loads(pickle.dumps(model));"
        "print([name for name in sys.modules if name.startswith('ssmtl_jax.storage.legacy')])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path).strip() == b"[]"


def test_limits_is_a_module_of_its_own():
    assert (
        importlib.import_module("ssmtl_jax.limits").__name__
        == sj.limits.__name__
        == "ssmtl_jax.limits"
    )


@pytest.mark.parametrize(
    "module", [sj, sj.adaptive, sj.adaptive.additive, notam2], ids=lambda module: module.__name__
)
def test_each_public_function_says_where_it_runs(module):
    values = {name: getattr(module, name) for name in module.__all__}
    functions = {name: v for name, v in values.items() if callable(v) and not inspect.isclass(v)}
    functions = {name: f for name, f in functions.items() if name not in ("fixed", "static")}
    assert len(functions) >= 5
    assert [
        name for name, f in functions.items() if not re.search("host|raceable", f.__doc__)
    ] == []


def test_the_shape_checker_notices_a_wrong_shape():
    checked = jaxtyping.jaxtyped(inspect.unwrap(sj.eta_from_kernel), typechecker=shapes.check)
    assert checked(np.ones((2, 2))).shape == (2, 2)
    with pytest.raises(jaxtyping.TypeCheckError):
        checked(np.ones((2, 3)))

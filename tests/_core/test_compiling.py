import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ssmtl_jax._core import compiling


def test_an_option_that_xla_has_dropped_is_left_out(host):
    options = (*compiling.BRIEF, ("xla_no_such_option", True))
    found = compiling.cpu_options(options)
    assert found["xla_backend_optimization_level"] == 0
    assert "xla_no_such_option" not in found


def test_an_accelerator_gets_no_options(accelerator):
    assert compiling.cpu_options(compiling.LEAN) is None


def test_a_lean_function_works_within_any_trace(optimized, host):
    sine, x = compiling.lean_jit(jnp.sin), np.arange(3.0)
    assert_allclose(sine(x), np.sin(x), 1e-6)
    assert_allclose(jax.jit(lambda: sine(x))(), np.sin(x), 1e-6)
    assert_allclose(jax.vmap(lambda a: a * sine(x))(np.ones(1))[0], np.sin(x), 1e-6)
    assert_allclose(jax.lax.map(lambda a: a * sine(x), np.ones(1))[0], np.sin(x), 1e-6)
    assert_allclose(jax.vmap(jax.grad(sine))(x), np.cos(x), 1e-6)


def test_a_product_before_a_sum_is_right_in_a_long_table(host):
    x = np.arange(32_769, dtype=np.float32)[:, None] * np.float32([1, 0, 0])
    squares = compiling.safe_jit(jax.vmap(lambda row: jnp.sum((jnp.eye(3) @ row) ** 2)))
    assert_allclose(squares(x), x[:, 0] ** 2, rtol=1e-6)


@pytest.mark.parametrize(("mappings", "is_cleared"), [(499, False), (501, True)])
def test_programs_are_forgotten_at_half_the_limit(mappings, is_cleared, monkeypatch, tmp_path):
    (tmp_path / "max_map_count").write_text("1000\n")
    (tmp_path / "maps").write_text("a mapping\n" * mappings)
    cleared = []
    monkeypatch.setattr(compiling, "Path", lambda path: tmp_path / path.split("/")[-1])
    monkeypatch.setattr(jax, "clear_caches", lambda: cleared.append(True))
    compiling.make_room()
    assert bool(cleared) == is_cleared

import gc
import os

import jax
import jax.numpy as jnp
import pytest
from hypothesis import settings

from ssmtl_jax._core import devices
from ssmtl_jax._core.compiling import make_room
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.datasets import data_dir

UNOPTIMIZED = "jax_disable_most_optimizations"

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # The quick tests spend most of their time compiling tiny programs. The slow ones compile as
    # users do.
    if config.option.markexpr != "slow":
        os.environ.setdefault(UNOPTIMIZED.upper(), "1")
        jax.config.update(UNOPTIMIZED, os.environ[UNOPTIMIZED.upper()] == "1")
        if jax.__version_info__ < (0, 11):
            flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
            os.environ.setdefault("XLA_FLAGS", flags)
        # Tracing makes many short-lived objects, and lowering records where each step came from.
        gc.set_threshold(100_000, 20, 100)
        jax.config.update("jax_traceback_in_locations_limit", 0)
    # Two workers on two cores leave no core for BLAS's own threads.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    for mark in item.iter_markers("data"):
        for folder in mark.args:
            if not (data_dir() / folder).is_dir():
                pytest.skip(f"needs the real {folder} data in SSMTL_DATA_DIR")


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """The estimators make room for themselves, but not for tests of the pure functions."""
    make_room()


@pytest.fixture(scope="module")
def optimized():
    """For a module whose programs take longer to run than to compile."""
    before = jax.config.read(UNOPTIMIZED)
    jax.config.update(UNOPTIMIZED, False)
    yield
    jax.config.update(UNOPTIMIZED, before)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations(monkeypatch):
    """A list that gains an entry whenever XLA compiles. No program is forgotten meanwhile."""
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    seen = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x + 1)(1)
    assert seen, "the listener must hear of a compilation"
    seen.clear()
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def accelerator(monkeypatch):
    """Take the paths that an accelerator would, on whatever device there is, for small work too."""
    monkeypatch.setattr(devices, "on_accelerator", lambda: True)
    monkeypatch.setattr(devices, "_FEWEST_ENTRIES", 0)
    monkeypatch.setattr(pieces, "_MOST_ROWS_ON_HOST", 0)


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(devices, "on_accelerator", lambda: False)


@pytest.fixture
def bfloat16_products(monkeypatch):
    """Round the operands of each product that asks for no precision, as a TPU does."""
    bind = jax.lax.dot_general_p.bind

    def rounding(*operands, precision, **options):
        if precision is None and jnp.issubdtype(operands[0].dtype, jnp.floating):
            operands = [jax.lax.reduce_precision(x, 8, 7) for x in operands]
        return bind(*operands, precision=precision, **options)

    jax.clear_caches()
    monkeypatch.setattr(jax.lax.dot_general_p, "bind", rounding)
    assert jnp.ones((1, 1)) @ jnp.full((1, 1), 1.001) == 1
    yield
    jax.clear_caches()

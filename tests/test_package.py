import subprocess
import sys

PROGRAM = """
import sys, chex, jax, numpy, optax
settings = lambda: (dict(jax.config.values), numpy.geterr())
before = settings()
import ssmtl_jax
assert settings() == before
heavy = {"narwhals", "numpyro", "sklearn", "matplotlib", "pandas", "scipy.stats"}
assert not heavy & set(sys.modules)
assert all(hasattr(ssmtl_jax, name) for name in ssmtl_jax.__all__)
"""


def test_importing_is_light_and_changes_no_setting():
    assert subprocess.run([sys.executable, "-c", PROGRAM]).returncode == 0

"""One list of checks that every target, shape of table and solver must pass. On the host.

Each check fits a small simulated table with planted effects, asks through the public methods, and
raises an `AssertionError` if an answer is impossible, or at odds with another.
"""

from ssmtl_jax.checks.cases import SHAPES, SOLVERS, Case, covering_cases
from ssmtl_jax.checks.running import CHECKS, check_family, run
from ssmtl_jax.checks.targets import PAPERS, TARGETS, Target
from ssmtl_jax.checks.trial import Check, Trial

__all__ = [
    "CHECKS",
    "PAPERS",
    "SHAPES",
    "SOLVERS",
    "TARGETS",
    "Case",
    "Check",
    "Target",
    "Trial",
    "check_family",
    "covering_cases",
    "run",
]

"""The ways from the labels to a posterior: exact, through inducing rows, and iterative."""

from typing import Protocol, runtime_checkable

import numpy as np

from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.sites import Labels, Sites
from ssmtl_jax.adaptive.additive.solvers.exact import Exact
from ssmtl_jax.adaptive.additive.solvers.inducing import Inducing
from ssmtl_jax.adaptive.additive.solvers.iterative import Iterative
from ssmtl_jax.adaptive.additive.solvers.posterior import Posterior

__all__ = ["Exact", "Inducing", "Iterative", "Solver"]


@runtime_checkable
class Solver(Protocol):
    """Takes all the labels, once the hyperparameters have been learnt from some or all of them.

    To write one, subclass `Exact` and replace what differs.
    """

    @property
    def is_exact(self) -> bool:
        """Whether the sites from learning the hyperparameters on the same labels are its own."""

    @property
    def run(self) -> int:
        """How many consecutive rows of one task it would like to be asked about at a time."""

    def order(self, num_labels: int) -> np.ndarray:
        """The labels' numbers as it takes them, with -1 for padding."""

    def settle(
        self, covariance: Covariance, family: Family, labels: Labels, sites: Sites, sweeps: int
    ) -> tuple[Covariance, Family, Sites]:
        """Fit the sites and the family, and any of the covariance that it can learn.

        `sites` is a start, from which about `sweeps` sweeps should do.
        """

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Posterior: ...

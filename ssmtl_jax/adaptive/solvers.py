"""The three ways to the posterior, behind one face. `layouts` picks one. On the host."""

import dataclasses
from typing import Any

import numpy as np

from ssmtl_jax.adaptive.additive import Family, Labels, exact, inducing, iterative, parts
from ssmtl_jax.adaptive.additive.kernels import Covariance
from ssmtl_jax.adaptive.additive.sites import Sites

Settled = tuple[Covariance, Family, Sites]


@dataclasses.dataclass(frozen=True)
class Exact:
    """`order` holds all labels' numbers as the solver takes them, with -1 for padding."""

    order: np.ndarray

    is_exact = True
    learns_scales = False
    """Whether `settle` moves the covariance too."""
    prefers_runs = False
    """Whether it predicts faster if the rows of a task come together."""

    def settle(self, covariance: Covariance, family: Family, labels: Labels) -> Settled:
        family, sites = exact.settle(covariance, family, labels)
        return covariance, family, sites

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Any:
        """A posterior, with `marginals` and `joint`."""
        return exact.condition(covariance, labels.rows, sites)


@dataclasses.dataclass(frozen=True)
class Inducing:
    order: np.ndarray
    layout: inducing.Layout

    is_exact, learns_scales, prefers_runs = False, False, True

    def settle(self, covariance: Covariance, family: Family, labels: Labels) -> Settled:
        family, sites = inducing.settle(covariance, family, labels, self.layout)
        return covariance, family, sites

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Any:
        return inducing.condition(covariance, labels, self.layout, sites)


@dataclasses.dataclass(frozen=True)
class Iterative:
    order: np.ndarray
    layout: parts.Layout

    is_exact, learns_scales, prefers_runs = False, True, False

    def settle(self, covariance: Covariance, family: Family, labels: Labels) -> Settled:
        return iterative.settle(covariance, family, labels, self.layout)

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Any:
        return iterative.condition(covariance, labels, self.layout, sites)


Solver = Exact | Inducing | Iterative

"""The posterior of many labels that no one grouping separates: crossed groups, label matrices.

With f = Jw as in `components`, conjugate gradients solve (I + JᵀTJ) w = b, in time linear in the
labels. The mean has b = Jᵀ·pull. With b = w₀ + Jᵀ√T ε for standard normal w₀ and ε, the solution is
a draw from the posterior less its mean, and a few such draws give the variances. All traceable.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.sparse.linalg import cg
from jaxtyping import Float

from ssmtl_jax._core.arrays import matmul, namespace, padded_numbers, project
from ssmtl_jax._core.linalg import invert
from ssmtl_jax._core.shapes import Array, Column, Positions, PyTree, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.families import Family
from ssmtl_jax.adaptive.additive.inputs import Points, as_cells
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance
from ssmtl_jax.adaptive.additive.prior.outputs import first_outputs
from ssmtl_jax.adaptive.additive.sites import (
    ByLatent,
    Labels,
    Sites,
    expected_log_likelihood,
    move,
)
from ssmtl_jax.adaptive.additive.solvers.components import (
    Basis,
    Design,
    Layout,
    Weights,
    find_components,
)
from ssmtl_jax.adaptive.additive.solvers.posterior import Draws, Posterior

Values = Float[Array, "cells draws"]  # the mean, then each draw's deviation from it

_LEARNING_DRAWS = 8
_ITERATIONS_IN_A_STEP = 8
_MOST_ITERATIONS = 80
_FIRST_RATE = 0.125
_SITE_RATE = 0.6  # The variances are estimates, whose noise longer steps would pass on.
_TOLERANCE = 1e-4
_DRAWS_AT_ONCE = 32


class _System(NamedTuple):
    """J, for some cells."""

    row: Positions
    output: Positions
    designs: list[Design]
    roots: list[Array]

    @classmethod
    def of(cls, basis: Basis, points: Points) -> "_System":
        cells = as_cells(points)
        return cls(cells.row, cells.output, basis(cells.rows), basis.roots())

    def __call__(self, weights: list[Weights]) -> Values:
        triples = zip(self.designs, weights, self.roots, strict=True)
        grid: Array = sum(design.apply(part, root) for design, part, root in triples)
        return grid[self.row, self.output]

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Of each component's weights, for one draw."""
        pairs = zip(self.designs, self.roots, strict=True)
        return [(d.num_levels, d.features.shape[1], root.shape[1]) for d, root in pairs]

    def noise(self, latent: Scalar, count: int) -> tuple[list[Weights], Values]:
        """w₀ and ε. The first of each is zero, for the mean. A fit always draws the same."""
        shapes = [*self.shapes, self.row.shape]
        ends, key = np.cumsum(list(map(math.prod, shapes))), jax.random.key(latent)
        # Signs have the same covariance as normal numbers, and estimate it with less noise.
        signs = jax.random.rademacher(key, (ends[-1], 1 + count), self.roots[0].dtype)
        pieces = jnp.split(signs * (np.arange(1 + count) > 0), ends[:-1])
        *weights, labels = (a.reshape(*s, -1) for a, s in zip(pieces, shapes, strict=True))
        return weights, labels

    def solve(
        self, precision: Array, prior: list[Weights], pull: Values, start: PyTree, iterations: int
    ) -> list[Weights]:
        """(I + JᵀTJ)⁻¹ (prior + Jᵀ·pull), preconditioned by the blocks on the diagonal."""
        size = len(self.designs[0].level), len(self.roots[0])
        grid = jnp.zeros(size, precision.dtype).at[self.row, self.output].add(precision)
        pairs = zip(self.designs, self.roots, strict=True)
        inverses = [_inverse_with_prior(design.curvatures(grid, root)) for design, root in pairs]

        def plus_back(weights: list[Weights], values: Values) -> list[Weights]:
            return jax.tree.map(
                jnp.add, weights, jax.linear_transpose(self.__call__, weights)(values)[0]
            )

        def product(weights: list[Weights]) -> list[Weights]:
            return plus_back(weights, precision[:, None] * self(weights))

        def precondition(residuals: list[Weights]) -> list[Weights]:
            return jax.tree.map(matmul, inverses, residuals)

        target = plus_back(prior, pull)
        found = cg(product, target, start, tol=_TOLERANCE, maxiter=iterations, M=precondition)[0]
        # Given NaN, `cg` returns its start, which would pass for an answer.
        return jax.tree.map(lambda answer, given: answer + 0 * given, found, target)


def _inverse_with_prior(curvatures: Float[Array, "... k k"]) -> Float[Array, "... k k"]:
    blocks = curvatures + jnp.eye(curvatures.shape[-1], dtype=curvatures.dtype)
    return 1 / blocks if blocks.shape[-1] == 1 else invert(blocks)[0]


def _pulls(sites: Sites, noise: Values) -> Values:
    """For one latent value: the sites' own, then √T ε."""
    return (jnp.sqrt(sites.precision)[:, None] * noise).at[:, 0].set(sites.pull)


def _for_each_latent(sites: Sites) -> Sites:
    return Sites(*namespace(sites).broadcast_arrays(sites.precision, sites.pull))


def _moments(values: Float[Array, "latents cells draws"]) -> tuple[ByLatent, ByLatent]:
    return values[..., 0], 1e-6 + (values[..., 1:] ** 2).mean(axis=-1)


class IterativePosterior(Posterior):
    """The family's noise has taken up what the basis typically misses."""

    covariance: Covariance
    labeled: Points
    sites: Sites
    basis: Basis
    weights: list[Weights]  # with a leading axis for the latent values
    typically_missed: Scalar

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        return _marginals(self, rows)

    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        return _joint(self, rows, self.sites.systems(latents))

    def means_given(self, pulls: Draws) -> Callable[[Points], Draws]:
        count, system = pulls.shape[-1], _System.of(self.basis, self.labeled)
        size = min(count, _DRAWS_AT_ONCE)
        zeros = [jnp.zeros((*shape, size), pulls.dtype) for shape in system.shapes]
        padded = jnp.pad(pulls, ((0, 0), (0, 0), (0, -count % size)))
        batches = jnp.moveaxis(padded.reshape(*pulls.shape[:2], -1, size), 2, 1)

        def one_latent(given: tuple[Array, Array]) -> list[Weights]:
            solve = partial(system.solve, given[0], zeros, start=None, iterations=_MOST_ITERATIONS)
            return jax.lax.map(solve, given[1])

        weights = jax.lax.map(one_latent, (self.sites.precision, batches))

        def means(points: Points) -> Draws:
            apply = partial(jax.lax.map, _System.of(self.basis, points))
            values = jnp.moveaxis(jax.lax.map(apply, weights), 1, 2)
            return values.reshape(*values.shape[:2], -1)[..., :count]

        return means

    def values(self, points: Points) -> tuple[Float[Array, "latents cells draws"], Column]:
        """And the variance that they miss, beyond what is typical."""
        system = _System.of(self.basis, points)
        missed = self.basis.missed(points, system.designs) - self.typically_missed
        return _each_latent(system, self.weights), missed.clip(0)


@pieces.piece
def _each_latent(system: _System, weights: list[Weights]) -> Float[Array, "latents cells draws"]:
    return jax.lax.map(system, weights)


@pieces.whole_or_in_pieces
def _marginals(posterior: IterativePosterior, points: Points) -> tuple[ByLatent, ByLatent]:
    values, missed = posterior.values(points)
    means, variances = _moments(values)
    return means, variances + missed


@pieces.whole_or_in_pieces
def _joint(posterior: IterativePosterior, points: Points, latents: Array) -> Array:
    values, missed = posterior.values(points)
    draws = values[latents][..., 1:]
    # What is missed is mostly levels without labels, so it has the prior's correlations.
    prior = pieces.gram(posterior.covariance, points)
    shares = (missed / prior.diagonal()) ** 0.5
    return project(draws, draws.mT) / draws.shape[-1] + shares[:, None] * prior * shares


def _basis(covariance: Covariance, points: Points, layout: Layout) -> Basis:
    rows = as_cells(points).rows
    identities = None if covariance.outputs is None else namespace(rows).sort(rows.identity)
    return Basis(covariance, find_components(covariance, rows, layout), identities)


@pieces.whole_or_in_pieces
def _condition(
    covariance: Covariance, labels: Labels, layout: Layout, sites: Sites
) -> IterativePosterior:
    basis, sites = _basis(covariance, labels.rows, layout), _for_each_latent(sites)
    system = _System.of(basis, labels.rows)
    weights = _drawn_weights(system, sites, count=layout.num_draws)
    typical = (
        basis.missed(labels.rows, system.designs) * labels.weight
    ).sum() / labels.weight.sum()
    return IterativePosterior(covariance, labels.rows, sites, basis, weights, typical)


@partial(pieces.piece, options=(), static_argnames="count")
def _drawn_weights(system: _System, sites: Sites, count: int) -> list[Weights]:
    def one_latent(given: tuple[Scalar, Sites]) -> list[Weights]:
        (prior, noise), sites = system.noise(given[0], count), given[1]
        return system.solve(sites.precision, prior, _pulls(sites, noise), None, _MOST_ITERATIONS)

    return jax.lax.map(one_latent, (jnp.arange(len(sites.pull)), sites))


@pieces.whole_or_in_pieces
def _settle(
    covariance: Covariance, family: Family, labels: Labels, layout: Layout, sites: Sites
) -> tuple[Covariance, Family, Sites]:
    basis = _basis(covariance, labels.rows, layout)
    return _learn(basis, _System.of(basis, labels.rows), family, labels, sites)


@partial(pieces.piece, options=())
def _learn(
    basis: Basis, start_system: _System, family: Family, labels: Labels, sites: Sites
) -> tuple[Covariance, Family, Sites]:
    """Fit the sites, the family, each component's scale and the outputs to all labels.

    Each step goes on from the last one's solution, so needs few iterations.
    """
    covariance, latents = basis.covariance, jnp.arange(family.num_latents)
    # A category's effects are part of the shared terms, so have their scale.
    masks = np.array([own.terms for own in basis.components if own.category < 0])
    scale_of = np.r_[: len(masks), np.zeros(len(basis.components) - len(masks), int)]
    config = covariance.config
    rate = optax.cosine_decay_schedule(_FIRST_RATE, config.iterative_steps, 0.1)
    optimizer = optax.adam(rate, b1=0.7, b2=0.9, eps_root=1e-8)

    def moved(log_scales: Array, outputs: PyTree) -> tuple[Covariance, _System]:
        scales = covariance.log_scales + jnp.tensordot(
            log_scales, masks.astype(log_scales.dtype), 1
        )
        found = dataclasses.replace(covariance, log_scales=scales, outputs=outputs)
        roots = dataclasses.replace(basis, covariance=found).roots()
        roots[: len(scale_of)] = map(jnp.multiply, roots, jnp.exp(log_scales)[scale_of])
        return found, start_system._replace(roots=roots)

    def one_latent(learnt: PyTree, latent: Scalar, sites: Sites, start: PyTree) -> PyTree:
        """The new weights and values, and the evidence's gradient in the scales and outputs."""
        system = moved(*learnt)[1]
        prior, noise = system.noise(latent, _LEARNING_DRAWS)
        pulls = _pulls(sites, noise)
        weights = system.solve(sites.precision, prior, pulls, start, _ITERATIONS_IN_A_STEP)
        values = system(weights)
        # These are α and, for each draw, z with E[zzᵀ] = (K + T⁻¹)⁻¹, while w - w₀ is Jᵀ times
        # them. So this is the gradient ½(ααᵀ - (K + T⁻¹)⁻¹), pulled back through K = JJᵀ.
        duals = pulls - sites.precision[:, None] * values
        signs = np.r_[1, np.full(_LEARNING_DRAWS, -1 / _LEARNING_DRAWS)].astype(duals.dtype)
        taught = jax.tree.map(jnp.subtract, weights, prior)
        slope = jax.grad(lambda values: jnp.sum(signs * duals * moved(*values)[1](taught)))(learnt)
        return weights, values, slope

    def family_loss(fields: PyTree, *given: PyTree) -> Scalar:
        moved = family.with_learnt(fields)
        return -expected_log_likelihood(moved, *given) - moved.log_prior()

    def step(carry: PyTree, _: None) -> tuple[PyTree, None]:
        (learnt, fields), sites, weights, state = carry
        weights, values, slopes = jax.lax.map(
            lambda given: one_latent(learnt, *given), (latents, sites, weights)
        )
        given = labels, *_moments(values)
        prior_slope = jax.grad(lambda values: moved(*values)[0].log_prior())(learnt)
        descent = (
            jax.tree.map(lambda each, prior: -each.sum(axis=0) - prior, slopes, prior_slope),
            jax.grad(family_loss)(fields, *given),
        )
        changes, state = optimizer.update(descent, state)
        fitted: PyTree = optax.apply_updates((learnt, fields), changes)
        sites = move(family.with_learnt(fitted[1]), labels, sites, *given[1:], _SITE_RATE)
        return (fitted, sites, weights, state), None

    start: PyTree = (jnp.zeros(len(masks), labels.y.dtype), covariance.outputs), family.learnt()
    weights = jax.vmap(lambda latent: moved(*start[0])[1].noise(latent, _LEARNING_DRAWS)[0])(
        latents
    )
    carry = (
        start,
        _for_each_latent(sites),
        optax.tree.zeros_like(weights),
        optimizer.init(start),
    )
    (learnt, fields), sites, *_ = jax.lax.scan(step, carry, length=config.iterative_steps)[0]
    return moved(*learnt)[0], family.with_learnt(fields), sites


@dataclasses.dataclass(frozen=True)
class Iterative:
    """The `Solver`. It learns each component's scale, and how outputs relate, from all labels."""

    layout: Layout

    is_exact = False
    run = 1

    def order(self, num_labels: int) -> np.ndarray:
        return padded_numbers(np.arange(num_labels))

    def settle(
        self, covariance: Covariance, family: Family, labels: Labels, sites: Sites, sweeps: int
    ) -> tuple[Covariance, Family, Sites]:
        if (loadings := covariance.sources.output_loadings) is not None:
            # A few rows overfit how outputs relate, so that starts again.
            outputs = first_outputs(jnp.asarray(loadings, covariance.dtype))
            covariance = dataclasses.replace(covariance, outputs=outputs)
        return _settle(covariance, family, labels, self.layout, sites)

    def condition(self, covariance: Covariance, labels: Labels, sites: Sites) -> Posterior:
        return _condition(covariance, labels, self.layout, sites)

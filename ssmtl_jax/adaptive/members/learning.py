"""Learns a Gaussian process's hyperparameters, from a block of labels at a time. On the host."""

import dataclasses
import math

import jax
import numpy as np

from ssmtl_jax._core.arrays import padded_numbers
from ssmtl_jax._core.progress import tracked
from ssmtl_jax._core.shapes import Mask, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.learning import steps
from ssmtl_jax.adaptive.additive.sites import Sites, first_sites, move_with_slope
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.members import starts
from ssmtl_jax.relations.labels import LabelRelatedness

_MOST_ROUNDS = 3  # Numbers with little noise lie far from where a fit starts.
_BLOCK_RATE = 0.5  # Beside the first steps', as these start near their end and are noisier.
_PREDICTED_AT_ONCE = 2048


def learn(
    problem: Problem, labels: additive.Labels, start: starts.Start, count: int
) -> additive.State:
    """From the first block, which has `count` labels."""
    training, config = problem.training, problem.training.config
    sources = dataclasses.replace(
        training.sources,
        emphasis=start.emphasis,
        output_loadings=problem.output_loadings(count),
    )
    state = steps.begin(labels, sources, problem.targets.family, config, start.terms(training))
    state = dataclasses.replace(state, covariance=start.applied_to(state.covariance))
    for _ in range(1 if problem.targets.has_classes else _MOST_ROUNDS):
        state = steps.restarted(state)
        for _ in tracked(range(config.num_steps), "learning"):
            state = steps.advance(labels, state)
        if not steps.is_still_climbing(state, count):
            break
    return jax.device_get(state)


def learn_from_further_blocks(
    problem: Problem,
    state: additive.State,
    first_block: Positions,
    like_labels: LabelRelatedness | None,
    is_usable: Mask,
) -> tuple[additive.State, Positions, Sites | None]:
    """Each step sees another block. The more labels the first block left out, the more steps.

    It gives the last one's numbers too, and unless the family is Gaussian, all labels' sites.
    """
    num_steps = problem.training.config.num_steps
    count = math.ceil(num_steps * (1 - np.sum(first_block >= 0) / is_usable.sum()))
    drawn = (problem.learning_labels(1 + n) for n in range(count))
    blocks = [padded_numbers(own[(own >= 0) & is_usable[own]]) for own in drawn]
    seen = np.setdiff1d(np.concatenate([first_block, *blocks]), -1)
    share = int(np.sum(first_block >= 0)) / len(seen)  # NumPy's would make it all float64.
    sites = _foreseen_sites(problem, state, first_block, like_labels)
    # Fewer steps are shorter too, as the hyperparameters have less far to go.
    step_sizes = _BLOCK_RATE * count / max(num_steps, 1) * state.step_sizes
    state = dataclasses.replace(steps.restarted(state), step_sizes=step_sizes)
    numbers = first_block
    for numbers in tracked(blocks, "learning from all labels"):
        labels = problem.labels(numbers, like_labels)
        own = first_sites(state.family, labels) if sites is None else sites.take(numbers)
        state = steps.advance(labels, dataclasses.replace(state, labels=labels, sites=own), share)
        if sites is not None:
            _put(sites, numbers, state.sites)
    return jax.device_get(state), numbers, sites


def _foreseen_sites(
    problem: Problem,
    state: additive.State,
    first_block: Positions,
    like_labels: LabelRelatedness | None,
) -> Sites | None:
    """Each is one whole step from what the first block predicts of its label."""
    if state.family.is_gaussian:
        return None
    sites = state.sites.take(np.full(problem.training.num_labels, -1))
    posterior = additive.Exact().condition(state.covariance, state.labels, state.sites)
    others = np.setdiff1d(np.arange(problem.training.num_labels), first_block)
    for start in range(0, len(others), _PREDICTED_AT_ONCE):
        numbers = padded_numbers(others[start : start + _PREDICTED_AT_ONCE])
        labels = problem.labels(numbers, like_labels)
        mean, variance = map(np.asarray, posterior.marginals(labels.rows))
        given = sites.take(numbers), mean, variance[: len(sites.precision)], 1.0
        _put(sites, numbers, move_with_slope(state.family, labels, *given)[0])
    _put(sites, first_block, state.sites)
    return sites


def _put(sites: Sites, numbers: Positions, values: Sites) -> None:
    for whole, part in zip(*map(jax.tree.leaves, (sites, values)), strict=True):
        whole[:, numbers[numbers >= 0]] = np.asarray(part)[:, numbers >= 0]

"""Carries the doubt about how far the groups' levels differ into the posterior. On the host.

Few groups say little about their own spread, and its most probable value is then too small to
predict with. So each grouping's variance is replaced by its posterior mean, with all else held. A
new group then has the variance that it has under the full posterior.
"""

import dataclasses

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.inputs import Points, Rows
from ssmtl_jax.adaptive.additive.prior.covariance import NUM_RELATIONS, OWN, Covariance
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.additive.solvers import exact

_MOST_GROUPS = 100  # With more, the doubt is too small to matter.
_LOG_FACTORS = np.linspace(-3, 3, 121)  # on a scale


def with_level_doubt(covariance: Covariance, rows: Points, sites: Sites) -> Covariance:
    """For the labels that have these `rows` and `sites`. A label matrix's is left as it is."""
    if not isinstance(rows, Rows) or covariance.is_rule.all():
        return covariance
    term, variances = int(covariance.is_rule.argmin()), np.asarray(covariance.variances, float)
    members = {
        relation: design
        for relation, design in _designs(covariance, rows).items()
        if variances[term, relation] > 0
    }
    if not members:
        return covariance
    solved = exact.solve(np.asarray(pieces.gram(covariance, rows)), sites)
    log_scales = np.array(covariance.log_scales)
    for relation, design in members.items():
        added = variances[term, relation] * np.expm1(2 * _LOG_FACTORS)
        log_chances = _log_evidence(solved, design, added) + _log_prior(covariance, term, relation)
        log_scales[term, relation] += np.log(softmax(log_chances) @ np.exp(2 * _LOG_FACTORS)) / 2
    return dataclasses.replace(covariance, log_scales=log_scales)


def _designs(covariance: Covariance, rows: Rows) -> dict[int, Float[Array, "labels groups"]]:
    """For each relation with few groups, the Z whose ZZᵀ is its levels' covariance at scale one."""
    factors = np.exp(np.asarray(covariance.log_task_scales)[rows.task])
    groupings = {OWN: (rows.task, factors[:, None])}
    groupings |= {NUM_RELATIONS + number: (own, 1) for number, own in enumerate(rows.groups)}
    return {
        relation: factor * (np.asarray(level)[:, None] == levels)
        for relation, (level, factor) in groupings.items()
        if 1 < len(levels := np.unique(level)) <= _MOST_GROUPS
    }


def _log_evidence(solved: exact.Solved, design: Array, added: Column) -> Column:
    """Its change if each of these variances is `added` to the levels', by Woodbury's identity."""
    whitened = np.asarray(solved.whitening @ design.astype(solved.whitening.dtype), float)
    precisions, axes = np.linalg.eigh(whitened.mT @ whitened)
    pulls = ((solved.duals @ design)[:, None] @ axes)[:, 0]
    added = added[:, None, None]
    growth = np.maximum(1 + added * precisions, 1e-4)
    return np.sum(added * pulls**2 / growth - np.log(growth), axis=(1, 2)) / 2


def _log_prior(covariance: Covariance, term: int, relation: int) -> Column:
    shape = covariance.log_scales.shape
    row = covariance.config.scale_precision(covariance.is_rule, shape[1])[
        term * shape[1] + relation
    ]
    slope, curvature = row @ covariance.log_scales.ravel(), row.reshape(shape)[term, relation]
    return -covariance.sources.caution * _LOG_FACTORS * (slope + curvature * _LOG_FACTORS / 2)

"""Fits every kind of member to the labels, and has the judge weigh them. On the host."""

import dataclasses
import itertools

import numpy as np

from ssmtl_jax._core.shapes import Mask
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.members.base import Candidate, Fit, Member, Request, Weighted
from ssmtl_jax.adaptive.members.folds import make_folds
from ssmtl_jax.adaptive.members.judge import Judge
from ssmtl_jax.adaptive.members.process import GaussianProcess
from ssmtl_jax.adaptive.members.shapes.member import ShapeMember
from ssmtl_jax.adaptive.members.trees.member import Trees

KINDS: tuple[type[Member], ...] = (GaussianProcess, ShapeMember, Trees)
"""The first is always fitted."""

_LEAST_COSTLY_WEIGHT = 0.5  # beside the heaviest, for a fit that needs a large solver


def fit_members(
    problems: list[Problem],
    may_vary: bool = False,
    only: int | None = None,
    is_usable: Mask | bool = True,
    earlier: tuple[Member, ...] = (),
) -> tuple[tuple[Weighted, ...], tuple[Candidate, ...]]:
    """The members that have weight, and all that were compared, the heaviest first.

    `is_usable` marks the labels that may shape the hyperparameters and the weights. The members
    end with all labels. The other arguments are those of a `Request`.
    """
    judge, dropped = Judge(make_folds(problems[0], is_usable)), list[Fit]()
    for kind in KINDS:
        if earlier and not any(isinstance(member, kind) for member in earlier):
            continue
        set_aside, so_far = tuple(fit.member for fit in dropped), judge.log_odds
        request = Request(problems, judge.folds, may_vary, only, earlier, set_aside)
        for fit in kind.fits(request, judge.ranked):
            judge.enter(fit._replace(log_odds=fit.log_odds + so_far))
        if kind is GaussianProcess and not judge.folds.has_all:
            judge, dropped = _on_all_labels(judge)
    # Only a Gaussian process can say how the tasks relate, so one always stays.
    members, candidates = judge.verdict(kept=GaussianProcess)
    unjudged = (
        dataclasses.replace(fit.candidate, weight=0.0, loo_log_likelihood=np.nan) for fit in dropped
    )
    return members, (*candidates, *unjudged)


def _on_all_labels(first: Judge) -> tuple[Judge, list[Fit]]:
    """The heavy fits of the first block go on to all labels, and are judged anew there.

    The light ones are returned as they were, the heaviest first.
    """
    is_cheap = all(fit.member.problem.solver.is_exact for fit in first.fits)
    is_heavy = first.are_heavy() if is_cheap else first.are_heavy(_LEAST_COSTLY_WEIGHT)
    judge = Judge(first.folds.for_all_labels(is_cheap), scores_means=True)
    for fit in itertools.compress(first.fits, is_heavy):
        assert isinstance(fit.member, GaussianProcess)
        member = fit.member.taught_by_all(judge.folds.is_usable)
        judge.enter(fit._replace(member=member, held_out=member.held_out(judge.folds)))
    return judge, first.ranked()[is_heavy.sum() :]

"""Fits every kind of member to the labels, and has the judge weigh them. On the host."""

from ssmtl_jax._core.shapes import Mask
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.members.base import Candidate, Member, Request, Weighted
from ssmtl_jax.adaptive.members.folds import make_folds
from ssmtl_jax.adaptive.members.judge import Judge
from ssmtl_jax.adaptive.members.process import GaussianProcess
from ssmtl_jax.adaptive.members.shapes.member import ShapeMember

KINDS: tuple[type[Member], ...] = (GaussianProcess, ShapeMember)


def fit_members(
    problems: list[Problem],
    progress: bool,
    may_vary: bool = False,
    only: int | None = None,
    is_usable: Mask | bool = True,
) -> tuple[tuple[Weighted, ...], tuple[Candidate, ...]]:
    """The members that have weight, and all that were compared, the heaviest first.

    `is_usable` marks the labels that may shape the hyperparameters and the weights. The members
    end with all labels. The other arguments are those of a `Request`.
    """
    judge = Judge(make_folds(problems[0], is_usable))
    request = Request(problems, judge.folds, progress, may_vary, only)
    for kind in KINDS:
        earlier = judge.log_odds
        for fit in kind.fits(request, judge.leader):
            judge.enter(fit._replace(log_odds=fit.log_odds + earlier))
    # Only a Gaussian process can say how the tasks relate, so one always stays.
    return judge.verdict(kept=GaussianProcess)

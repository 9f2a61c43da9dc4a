"""The seam for members: each is fitted, predicts held-out labels, and gives a posterior."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, Self

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array, Key, Mask, Positions
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.adaptive.additive.inputs import Points, Rows
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.members.calibration import Calibration
from ssmtl_jax.adaptive.members.folds import Folds
from ssmtl_jax.relations.labels import LabelRelatedness


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One of the fits that were compared, described by its largest terms.

    Its evidence is that of all labels, or of about a thousand if there are more.

    Attributes:
        features: The name of the term with the most variance, such as "linear" or "manifold".
            "shapes", "boosted trees" and "extra trees" are no additive models, so have no `scale`
            or `log_evidence`.
        sharing: Between which tasks: "none", "all", those with like "rows", or like "labels".
        strength: The correlation between the rules of two tasks that are fully alike.
        scale: The prior standard deviation of a typical row's latent value.
        in_label_space: Whether its posterior is exact, and not through inducing rows.
        log_evidence: The estimate of the log marginal likelihood.
        loo_log_likelihood: The sum of the held-out labels' log probabilities. It is NaN for a fit
            that was dropped on the first thousand of more labels.
        weight: Its share in the mixture.
        converged: Whether every step was finite.
        likelihood: For numbers, its name.
    """

    features: str
    sharing: str
    strength: float
    scale: float
    in_label_space: bool
    log_evidence: float = np.nan
    loo_log_likelihood: float = np.nan
    weight: float = np.nan
    converged: bool = False
    likelihood: str = ""


class LatentPosterior(Protocol):
    """A pytree that gives any rows' latent values. `additive.Posterior` describes the methods."""

    def points(self, rows: Rows) -> Points: ...

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]: ...

    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]: ...

    def variances_of_sums(
        self, rows: Points, weights: Float[Array, "latents sums rows"]
    ) -> Float[Array, " sums"]: ...

    def sample(self, key: Key, rows: Points, count: int) -> Float[Array, "count latents rows"]: ...

    def sample_for_host(
        self, key: Key, rows: Points, count: int
    ) -> Float[Array, "count latents rows"]: ...


class Request(NamedTuple):
    """What is to be fitted.

    Attributes:
        problems: The labels under each likelihood that may suit them.
        may_vary: Whether a fit's residuals may suggest further likelihoods.
        only: The one relation between tasks to keep: `OWN` for no sharing, or `SHARED` for pooling.
        earlier: The members of a fit to all labels, if only their likes are to be fitted again.
        set_aside: Fits to the first block of labels that were too light to go on to all of them.
    """

    problems: list[Problem]
    folds: Folds
    may_vary: bool = False
    only: int | None = None
    earlier: tuple["Member", ...] = ()
    set_aside: tuple["Member", ...] = ()


class Fit(NamedTuple):
    """A member that has learnt its hyperparameters, as the judge is shown it.

    Attributes:
        held_out: The latent means and variances of the labels `Folds.numbers`, each as predicted
            without its fold.
        log_odds: For its weight before any label is seen, beside the other fits of its kind. Those
            of a later kind are against all earlier fits together.
    """

    member: "Member"
    held_out: tuple[ByLatent, ByLatent]
    log_odds: float
    candidate: Candidate


class Member(Protocol):
    """A new kind of member is a class with these methods, listed in `roster.KINDS`."""

    @property
    def problem(self) -> Problem: ...

    @property
    def family(self) -> Family:
        """From its latent values to a label, with the fields that it has learnt."""

    @property
    def like_labels(self) -> LabelRelatedness | None:
        """How it relates the tasks, if that is by their labels and not by their rows."""

    @classmethod
    def fits(cls, request: Request, ranked: Callable[[], list[Fit]]) -> Iterator[Fit]:
        """Any that are worth their time. `ranked` gives all so far, the heaviest first."""

    def completed(self) -> Self:
        """With all labels, and ready to predict. It is called only if the fit has earned weight."""

    def with_labels(self, training: TrainingSet, source: Positions) -> Self:
        """With the same hyperparameters. `source` has each label's number so far, or `NONE`."""

    def posterior(self, calibration: Calibration, shown: Mask | bool = True) -> LatentPosterior:
        """Given the labels that are `shown`, with its means and deviations scaled as asked."""


class Weighted(NamedTuple):
    """A member, with the judge's verdict on it."""

    member: Member
    weight: float
    calibration: Calibration

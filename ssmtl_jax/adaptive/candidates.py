"""Fits one choice of features, sharing and scale, and scores it on the training labels."""

import dataclasses

import numpy as np

from ssmtl_jax._core.arrays import bucket, matmul, pad_to
from ssmtl_jax._core.shapes import (
    Array,
)
from ssmtl_jax.adaptive.gaussian import LabelSpace, LinearPrior, Rows, WeightSpace
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.ssmtl import em
from ssmtl_jax.ssmtl.likelihood import pnbc
from ssmtl_jax.ssmtl.priors import Independent, TaskFactors
from ssmtl_jax.ssmtl.updates import Newton

_MAX_FACTORS = 12
_TOLERANCE = 1e-2
_MAX_STEPS = 100


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One fitted model. Its `logits` are all that its posterior needs.

    Attributes:
        features: The family, such as "linear" or "manifold".
        sharing: Between which tasks: "none", "all", those with like "rows", or like "labels".
        strength: The correlation between the weights of two tasks that are fully alike.
        scale: The prior standard deviation of a typical row's logit.
        log_evidence: Laplace's log marginal likelihood.
        loo_log_likelihood: The sum of each label's log probability given the others.
        weight: Its share in the average.
        converged: Whether the solver did.
        in_label_space: Whether it is solved there, and not in weight space.
        logits: (problems, labels), at the mode and less the offset.
        loo_log_odds: (problems, labels), each label's prediction from the others.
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
    logits: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0)), repr=False)
    loo_log_odds: np.ndarray = dataclasses.field(
        default_factory=lambda: np.zeros((0, 0)), repr=False
    )


def posterior(
    candidate: Candidate,
    prior: LinearPrior,
    labeled: Rows,
    positive: Array,
    offset: float,
    logits: Array,
) -> WeightSpace | LabelSpace:
    """The Gaussian from sites at `logits` (labels,). A label whose logit is NaN is left out."""
    space = LabelSpace if candidate.in_label_space else WeightSpace
    return space(prior, labeled, *np.nan_to_num(_sites(positive, offset, logits)))


def fit_candidate(
    candidate: Candidate,
    prior: LinearPrior,
    labeled: Rows,
    tasks: Tasks,
    problems: np.ndarray,
    offsets: np.ndarray,
    start: np.ndarray | None,
) -> Candidate:
    """Find each binary problem's mode, and score it.

    Args:
        candidate: The choice to fit.
        prior: Its prior.
        labeled: The features of `tasks`, which holds the labeled rows only.
        problems: (problems, labels), boolean.
        offsets: (problems,), the log odds of each base rate.
        start: (problems, labels), logits from an earlier fit, with NaN for new labels.
    """
    solver_prior: Independent | TaskFactors
    if candidate.in_label_space:
        kernel = prior.covariance(labeled.products(labeled), labeled.task, labeled.task)
        # Duplicate rows, or more labels than weights, make the kernel singular.
        design = np.linalg.cholesky(kernel + 1e-8 * kernel.max() * np.eye(len(kernel)))
        tasks = dataclasses.replace(tasks, index=0 * tasks.index, ids=tasks.ids[:1])
        solver_prior, update = Independent(), Newton("hessian_free", momentum=False)
    else:
        design, update = prior.design(labeled.x), Newton(momentum=False)
        # Tasks without rows fill the size bucket, so that one more task seldom compiles again.
        tasks = dataclasses.replace(tasks, ids=np.arange(bucket(tasks.num_tasks, smallest=1)))
        loadings = pad_to(prior.loadings, tasks.num_tasks, _MAX_FACTORS)
        solver_prior = TaskFactors(loadings, pad_to(prior.own_variance, tasks.num_tasks, value=1))
    width = design.shape[1]
    size = bucket(width) if candidate.in_label_space else max(bucket(width), 64 * (width > 16))
    dtype = tasks.features.dtype

    results = []
    for problem, (positive, offset) in enumerate(zip(problems, offsets, strict=True)):
        params = np.zeros((tasks.num_tasks, width))
        if start is not None:
            earlier = posterior(candidate, prior, labeled, positive, offset, start[problem])
            params = (
                earlier.weights
                if isinstance(earlier, WeightSpace)
                else earlier.duals[None] @ design
            )
        features = np.c_[np.full(len(design), offset), pad_to(design, len(design), size)]
        likelihood = pnbc(tasks, features.astype(dtype), labels=positive, logit_fn=_offset_logits)
        options = {"update": update, "max_steps": _MAX_STEPS, "tolerance": _TOLERANCE}
        mode = em.fit(
            likelihood, solver_prior, pad_to(params, tasks.num_tasks, size).astype(dtype), **options
        )
        logits = np.einsum("rw,rw->r", design, np.asarray(mode.params)[tasks.index, :width])
        gaussian = posterior(candidate, prior, labeled, positive, offset, logits)
        scores = _score(gaussian, labeled, positive, offset, logits)
        results.append((bool(mode.converged), logits, *scores))
    converged, logits, evidence, loo = map(np.array, zip(*results, strict=True))
    return dataclasses.replace(
        candidate,
        log_evidence=float(evidence.sum()),
        loo_log_likelihood=log_likelihood(problems, loo),
        converged=bool(converged.all() and np.isfinite(evidence).all()),
        logits=logits,
        loo_log_odds=loo,
    )


def moderated(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """MacKay's approximation to the log odds of E σ(z), for z ~ N(mean, variance)."""
    return mean / np.sqrt(1 + np.pi / 8 * variance)


def log_likelihood(positive: np.ndarray, log_odds: np.ndarray) -> float:
    return float(-np.logaddexp(0, np.where(positive, -log_odds, log_odds)).sum())


def _offset_logits(weights: Array, features: Array) -> Array:
    return features[:, 0] + matmul(features[:, 1:], weights)


def _sites(positive: np.ndarray, offset: float, logits: np.ndarray) -> np.ndarray:
    """(2, labels): the precision and the pull of each label's quadratic approximation."""
    chance = (1 + np.tanh((logits + offset) / 2)) / 2
    precision = chance * (1 - chance)
    return np.stack([precision, precision * logits + positive - chance])


def _score(
    gaussian: WeightSpace | LabelSpace, labeled: Rows, positive: Array, offset: float, logits: Array
) -> tuple[float, np.ndarray]:
    """The log evidence, and each label's log odds (labels,) with its own site taken out."""
    precision, pull = _sites(positive, offset, logits)
    mean, variance, _ = gaussian.at(labeled)
    duals = pull - precision * mean
    evidence = log_likelihood(positive, mean + offset) - (duals @ mean + gaussian.log_det) / 2
    cavity = variance / np.maximum(1 - precision * variance, 1e-6)
    return evidence, moderated(offset + mean - cavity * duals, cavity)

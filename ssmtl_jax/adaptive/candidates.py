"""What a user is shown of each member of a model's average."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One fit of the additive model, described by its largest terms.

    Its scores are of the labels from which the hyperparameters were learnt: all, up to about a
    thousand. Other labels have NaN in the last two fields.

    Attributes:
        features: The kernel with the most variance, such as "linear" or "manifold".
        sharing: Between which tasks: "none", "all", those with like "rows", or like "labels".
        strength: The correlation between the rules of two tasks that are fully alike.
        scale: The prior standard deviation of a typical row's logit.
        log_evidence: The estimate of the log marginal likelihood.
        loo_log_likelihood: The sum of each label's log probability given the others.
        weight: Its share in the average.
        converged: Whether every step was finite.
        in_label_space: Whether its posterior is exact, and not through inducing rows.
        logits: (problems, labels), the posterior means less the model's `offsets`.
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

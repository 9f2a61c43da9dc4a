"""The fitted model: a weighted average of a few members. On the host."""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import pad_to
from ssmtl_jax._core.compiling import make_room
from ssmtl_jax._core.moments import correlations
from ssmtl_jax._core.shapes import Array, Mask, TaskMatrix
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.prior.covariance import (
    NUM_RELATIONS,
    Covariance,
    typical_covariance,
)
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.predictor import Predictor, Voter
from ssmtl_jax.adaptive.shapes.member import ShapeMember
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.targets import recode
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.labels import LabelRelatedness
from ssmtl_jax.relations.rows import MAX_FACTORS


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One fit of the additive model, described by its largest terms.

    Its scores are of the labels from which the hyperparameters were learnt: all, up to about a
    thousand.

    Attributes:
        features: The name of the term with the most variance, such as "linear" or "manifold".
            "shapes" is the member that learns the classes' shape. It is no additive model, so has
            no `scale` or `log_evidence`, and its left-out score is from five folds.
        sharing: Between which tasks: "none", "all", those with like "rows", or like "labels".
        strength: The correlation between the rules of two tasks that are fully alike.
        scale: The prior standard deviation of a typical row's logit.
        in_label_space: Whether its posterior is exact, and not through inducing rows.
        log_evidence: The estimate of the log marginal likelihood.
        loo_log_likelihood: The sum of each label's log probability given the others.
        weight: Its share in the average.
        converged: Whether every step was finite.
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


@dataclasses.dataclass(frozen=True)
class Member:
    """One fit of the additive model. Tasks are alike by their labels, or else by their rows.

    Attributes:
        sharpness: The calibrating factor that the sites' pulls include.
    """

    covariance: Covariance
    family: additive.Family
    sites: Sites  # in the order of the labels
    like_labels: LabelRelatedness | None
    weight: float
    sharpness: float = 1.0

    def voter(self, training: TrainingSet) -> Voter:
        order = training.solver.order(training.num_labels)
        labels, loadings = (
            training.labels(order, self.like_labels),
            training.loadings(self.like_labels),
        )
        posterior = training.solver.condition(self.covariance, labels, self.sites.take(order))
        of_new_task = np.zeros(0) if self.like_labels is None else self.like_labels.typical
        return Voter(
            posterior=posterior,
            family=self.family,
            weight=self.weight,
            loadings=np.vstack([loadings, pad_to(of_new_task, MAX_FACTORS), loadings.mean(axis=0)]),
            goes_by_rows=self.like_labels is None,
        )

    def task_correlations(self, training: TrainingSet) -> TaskMatrix:
        shared, own, alike = rule_variances(self.covariance).sum(axis=0)
        loadings = training.loadings(self.like_labels)
        own = own * np.exp(2 * self.covariance.log_task_scales[: len(loadings)]) + 1e-30
        return correlations(shared + alike * loadings @ loadings.T + np.diag(own))


def rule_variances(
    covariance: Covariance, loadings: Float[Array, "tasks factors"] | None = None
) -> Float[Array, "terms 3"]:
    """What each term adds to the variance of a task's rule, under each relation.

    With the tasks' `loadings` it is for a typical one. A level is no rule, so adds nothing, unless
    the model has only levels.
    """
    likeness = 1 if loadings is None else np.mean(np.sum(loadings**2, axis=1))
    counts = covariance.is_rule | ~covariance.is_rule.any()
    return np.asarray(covariance.variances)[:, :NUM_RELATIONS] * counts[:, None] * [1, 1, likeness]


def before_labels(training: TrainingSet) -> Member:
    """The typical prior, for a model that has nothing to learn from yet."""
    rest = training.sources, 1.0, training.config, training.encoding.dtype
    prior, nothing = typical_covariance(training.terms, training.blank_row, *rest), np.zeros((1, 0))
    return Member(jax.device_get(prior), additive.Gaussian(), Sites(nothing, nothing), None, 1.0)


@dataclasses.dataclass(frozen=True)
class AdaptiveModel:
    """What `fit` returns.

    Attributes:
        candidates: Every `Candidate` that was compared, the heaviest first.

    The other fields are not public.
    """

    training: TrainingSet
    members: tuple[Member, ...] = ()  # of the candidates that have weight
    candidates: tuple[Candidate, ...] = ()
    is_addition: Mask | None = None  # the labels since the hyperparameters were learnt, if known
    shapes: ShapeMember | None = None

    @property
    def labeled(self) -> Tasks:
        """The labeled rows, with all task ids and classes."""
        return self.training.labeled

    def check_trained(self) -> None:
        if not self.candidates:
            has = "labels of one class only" if self.labeled.num_rows else "had no labels yet"
            raise ValueError(
                f"This model has {has}. Ask suggest which rows to label, and give their labels "
                "to update."
            )

    @property
    def task_correlations(self) -> TaskMatrix:
        """The prior correlations of the tasks' rules, whatever their levels."""
        members = self.members or [before_labels(self.training)]
        return sum(member.weight * member.task_correlations(self.training) for member in members)

    @functools.cached_property
    def predictor(self) -> Predictor:
        """The model as a JAX function."""
        self.check_trained()
        make_room()
        training = self.training
        voters = tuple(member.voter(training) for member in self.members)
        if self.shapes is not None:
            rest = 1 - self.shapes.weight
            voters = tuple(dataclasses.replace(one, weight=rest * one.weight) for one in voters)
            voters += (_shape_voter(self.shapes, training),)
        return Predictor(training.encoding, training.targets, training.prepared.relatedness, voters)


def _shape_voter(member: ShapeMember, training: TrainingSet) -> Voter:
    count = member.posterior.slopes.shape[1]
    family = additive.Softmax(count) if count > 1 else additive.Bernoulli()
    loadings = np.zeros((training.labeled.num_tasks + 2, MAX_FACTORS))
    return Voter(member.posterior, family, member.weight, loadings, goes_by_rows=False)


def locate(model: AdaptiveModel, tasks: Tasks) -> Tasks:
    """`tasks`, numbered after the model's."""
    fitted, width = model.labeled, tasks.features.shape[1]
    if width != fitted.features.shape[1]:
        raise ValueError(f"X has {width} features, but the fit had {fitted.features.shape[1]}.")
    if fitted.feature_names and tasks.feature_names not in (None, fitted.feature_names):
        raise ValueError(f"X has the columns {tasks.feature_names}, not {fitted.feature_names}.")
    ids, index = locate_ids(fitted.ids, tasks.ids)
    return dataclasses.replace(tasks, ids=ids, index=index[tasks.index])


def with_fitted_classes(model: AdaptiveModel, tasks: Tasks) -> Tasks:
    """`tasks`, with any classes numbered as the model's are. A matrix is read with them."""
    fitted = model.labeled
    if fitted.outputs != tasks.outputs:
        raise ValueError("This model has several outputs. Use its estimator's methods.")
    if fitted.classes is None or fitted.outputs is not None:
        return tasks
    if tasks.classes is None:
        raise ValueError("This model needs classes, not real-valued targets.")
    labels = recode(tasks.labels, tasks.classes, fitted.classes)
    return dataclasses.replace(tasks, labels=labels, classes=fitted.classes)

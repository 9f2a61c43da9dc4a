"""The fitted model: a mixture of a few members. On the host."""

import dataclasses
import functools

import jax
import numpy as np

from ssmtl_jax._core.arrays import pad_to
from ssmtl_jax._core.compiling import make_room
from ssmtl_jax._core.shapes import Mask, TaskMatrix
from ssmtl_jax.adaptive.additive.prior.covariance import Covariance, typical_covariance
from ssmtl_jax.adaptive.held import HeldPosterior
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.members.base import Candidate, Weighted
from ssmtl_jax.adaptive.members.predictive import calibrated_targets
from ssmtl_jax.adaptive.members.process import GaussianProcess, task_correlations
from ssmtl_jax.adaptive.predictor import Component, Predictor
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.targets import recode
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.rows import MAX_FACTORS


@dataclasses.dataclass(frozen=True)
class AdaptiveModel:
    """What `fit` returns.

    Attributes:
        candidates: Every `Candidate` that was compared, the heaviest first.

    The other fields are not public.
    """

    training: TrainingSet
    members: tuple[Weighted, ...] = ()  # The heaviest Gaussian process comes first.
    candidates: tuple[Candidate, ...] = ()
    is_addition: Mask | None = None  # the labels since the hyperparameters were learnt, if known

    @property
    def labeled(self) -> Tasks:
        """The labeled rows, with all task ids and classes."""
        return self.training.labeled

    @property
    def problem(self) -> Problem:
        """The first member's. All have the same outputs and classes."""
        return self.members[0].member.problem

    @property
    def processes(self) -> list[tuple[float, GaussianProcess]]:
        """The members that are Gaussian processes, with weights that add up to one."""
        found = [(w, one) for one, w, _ in self.members if isinstance(one, GaussianProcess)]
        total = sum(weight for weight, _ in found)
        return [(weight / total, process) for weight, process in found]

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
        if not self.members:
            return task_correlations(before_labels(self.training), self.training.loadings(None))
        return sum(
            weight * task_correlations(process.covariance, process.loadings)
            for weight, process in self.processes
        )

    @functools.cached_property
    def predictor(self) -> Predictor:
        """The model as a JAX function."""
        self.check_trained()
        make_room()
        # It is kept, so must hold no tracer if it is first asked for within a user's `jit`.
        with jax.core.eval_context():
            return self.predictor_given(True)

    @functools.cached_property
    def predictor_of_one_row(self) -> Predictor:
        """It gives only `mixture`, on the host."""
        components = tuple(
            dataclasses.replace(own, posterior=HeldPosterior(own.posterior))  # type: ignore[arg-type]
            for own in self.predictor.components
        )
        return dataclasses.replace(self.predictor, components=components)

    def predictor_given(self, shown: Mask | bool) -> Predictor:
        """The same from the labels that are `shown`, with the hyperparameters that all gave."""
        components = tuple(_component(weighted, shown) for weighted in self.members)
        return Predictor(self.training.encoding, self.training.prepared.relatedness, components)


def _component(weighted: Weighted, shown: Mask | bool) -> Component:
    member, weight, calibration = weighted
    fitted = member.problem.training.loadings(member.like_labels)
    of_new_task = np.zeros(0) if member.like_labels is None else member.like_labels.typical
    return Component(
        posterior=member.posterior(calibration, shown),
        targets=calibrated_targets(member, calibration),
        weight=weight,
        loadings=np.vstack([fitted, pad_to(of_new_task, MAX_FACTORS), fitted.mean(axis=0)]),
        goes_by_rows=member.like_labels is None,
    )


def before_labels(training: TrainingSet) -> Covariance:
    """The typical prior, for a model that has nothing to learn from yet."""
    rest = training.sources, 1.0, training.config, training.encoding.dtype
    return jax.device_get(typical_covariance(training.terms, training.blank_row, *rest))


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

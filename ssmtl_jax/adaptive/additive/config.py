"""Every tuned constant of the additive model. A fitted model keeps the values that it had."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from ssmtl_jax._core.shapes import Array


@dataclasses.dataclass(frozen=True)
class Config:
    """Scales are standard deviations of the latent value, in the family's `unit`.

    Attributes:
        terms: For each default term by name, its typical scales: of what all tasks share, of what
            each has of its own, and of what like tasks share. See `default_terms`.
        scale_spreads: A term's log scale is the typical one's plus four normal parts, with these
            deviations: one common to all kernels but the constant, one for their relation, one
            for its kernel, and its own.
        relevance_spread: The scale of the Student's t prior on a column's log relevance, which
            all kernels share.
        own_relevance_spreads: The same for a kernel's addition to it. The second is for kernels
            of interactions, which tend to involve a few columns.
        width_spread: The prior deviation of a kernel's log inverse width.
        task_spread: The scale of the Student's t prior on the log of a task's own factor.
        minmax_scales: Those of the min-max kernel, which joins `terms` if a table has counts.
        line_scales: Those of the slopes along numbers on their own scale, which joins it too.
        task_column_scales: Those of the slopes along columns that are constant within each task.
        time_terms: The same as `terms`, for those that a column of times brings.
        view_spread: The prior deviation of a view's log relevance.
        output_spreads: The scales of the Student's t priors on the outputs' common loading, on
            what each adds to it, on its other loadings, and on what its row loadings add.
        output_rank: The most loadings that an output has.
        labels_per_loading: How many labels an output needs for each of its loadings.
        row_scale: The typical scale of what a row's outputs share beyond its features.
        num_steps: How many steps `fit` takes.
        learning_rate: Adam's first step, which then decays along a cosine.
        site_rate: How far each step moves the sites.
        max_learning_labels: A step learns the hyperparameters from at most this many labels.
        max_exact_labels: Past this many, the posterior goes through inducing rows.
        shared_inducing_rows: How many of those serve all tasks.
        own_inducing_rows: The most that serve one task.
        prediction_budget: Predicting a row costs the square of `max_exact_labels` or of
            `shared_inducing_rows`. Both are cut until all of a table's rows cost at most this.
        settling_sweeps: How often the sites of all labels are then moved, if there are more.
        iterative_inducing_rows: With outputs or further groupings, many labels go through at most
            this many inducing rows for the shared terms: in a narrow table, and in a wide one.
        iterative_steps: How often their sites, scales and outputs are then moved.
        column_factors: In a wide table's member that goes by single columns, the factors on the
            typical scales of their kernels, and of the others.
        manifold_factors: The same for the member that follows a manifold.
        manifold_log_odds: That member's prior log odds, before the unlabeled rows have their say.
        minmax_factors: The same for the member that goes by the overlap of counts alone.
        least_disagreement: How far the tasks' labels must disagree for a member to go by them.
        common_factor: In that member, the factor on the rules that all tasks share.
    """

    terms: tuple[tuple[str, tuple[float, ...]], ...] = (
        ("constant", (1.0, 0.35, 0.45)),
        ("linear", (0.55, 0.15, 0.35)),
        ("smooth", (0.45, 0.15, 0.35)),
        ("steps", (0.3, 0.1, 0.22)),
        ("pairs", (0.18, 0.05, 0.1)),
        ("triples", (0.18, 0.07, 0.1)),
        ("principal", (2.0, 0.45, 1.0)),
        ("manifold", (0.55, 0.15, 0.35)),
    )
    scale_spreads: tuple[float, float, float, float] = (1.0, 0.6, 0.6, 0.6)
    relevance_spread: float = 0.5
    own_relevance_spreads: tuple[float, float] = (0.5, 1.3)
    width_spread: float = 0.8
    task_spread: float = 0.2
    minmax_scales: tuple[float, float, float] = (0.8, 0.2, 0.4)
    line_scales: tuple[float, float, float] = (0.6, 0.08, 0.2)
    task_column_scales: tuple[float, float, float] = (0.7, 0.0, 0.0)
    time_terms: tuple[tuple[str, tuple[float, float, float]], ...] = (
        ("trend", (0.3, 0.12, 0.1)),
        ("drift", (0.12, 0.12, 0.05)),
        ("bend", (0.12, 0.1, 0.0)),
        ("swing", (0.1, 0.1, 0.0)),
        ("shock", (0.06, 0.0, 0.0)),
        ("season", (0.3, 0.12, 0.0)),
    )
    view_spread: float = 1.5
    output_spreads: tuple[float, float, float, float] = (0.2, 0.4, 0.3, 0.3)
    output_rank: int = 8
    labels_per_loading: int = 20
    row_scale: float = 0.5
    num_steps: int = 14
    learning_rate: float = 0.5
    site_rate: float = 0.8
    max_learning_labels: int = 1024
    max_exact_labels: int = 2048
    shared_inducing_rows: int = 768
    own_inducing_rows: int = 256
    prediction_budget: float = 1e11
    settling_sweeps: int = 2
    iterative_inducing_rows: tuple[int, int] = (512, 2048)
    iterative_steps: int = 24
    column_factors: tuple[float, float] = (2.0, 0.1)
    manifold_factors: tuple[float, float] = (12.0, 0.2)
    manifold_log_odds: float = -1.5
    minmax_factors: tuple[float, float] = (3.0, 0.01)
    least_disagreement: float = 0.2
    common_factor: float = 0.2

    def scale_precision(
        self, is_rule: Bool[Array, " terms"], num_relations: int
    ) -> Float[Array, "scales scales"]:
        """The inverse of the prior covariance of the log scales, flattened."""
        term, relation = np.indices((len(is_rule), num_relations)).reshape(2, -1, 1)
        are_rules = is_rule[term] & is_rule[term].T
        parts = are_rules, are_rules & (relation == relation.T), term == term.T, np.eye(len(term))
        return np.linalg.inv(np.tensordot(np.square(self.scale_spreads), parts, 1))

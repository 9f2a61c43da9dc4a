"""Which fitted tasks a new task's rows resemble. On the host."""

import jax
from jaxtyping import Float
from scipy.special import softmax

from ssmtl_jax._core.distances import host_squared_distances
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.notam2.inputs.views import ViewScaler
from ssmtl_jax.relations.rows import TaskMeans, fit_row_relatedness, task_means

_EVEN_SHARE = 0.2
"""This share of the probability is spread over all tasks, so that labels can overrule the rows."""


def mean_rows(scaler: ViewScaler, tasks: Tasks) -> TaskMeans:
    """Each task's mean row, in the coordinates of the scaler's `Imputer`."""
    axes = scaler.imputer.basis.T.toarray()  # type: ignore[union-attr]
    return task_means(jax.random.key(0), tasks, lambda rows: scaler(tasks.subset(rows)).times(axes))


def likeness(fitted: TaskMeans, new: TaskMeans) -> Float[Array, "new fitted"]:
    """The prior probability that each new task takes after each fitted one.

    All are equal if the fitted tasks' mean rows differ by no more than sampling noise.
    """
    related = fit_row_relatedness(fitted)
    distances = host_squared_distances(
        *(related.positions(tasks.means, tasks.counts) for tasks in (new, fitted))
    )
    chances = softmax(-distances / related.width, axis=1)
    return (1 - _EVEN_SHARE) * chances + _EVEN_SHARE / len(fitted.counts)

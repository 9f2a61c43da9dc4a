"""Which fitted tasks a new task's rows resemble. On the host."""

import jax
from jaxtyping import Float
from scipy.special import softmax

from ssmtl_jax._core.distances import host_squared_distances
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.notam2.inputs.views import ViewScaler
from ssmtl_jax.relations.rows import TaskMeans, fit_row_relatedness, task_means

_ANY_TASK = 0.2  # so that labels can overrule the rows


def mean_rows(scaler: ViewScaler, tasks: Tasks) -> TaskMeans:
    """In the coordinates in which missing views are inferred."""
    axes = scaler.imputer.basis.T.toarray()  # type: ignore[union-attr]
    return task_means(jax.random.key(0), tasks, lambda rows: scaler(tasks.subset(rows)).times(axes))


def likeness(fitted: TaskMeans, new: TaskMeans) -> Float[Array, "new fitted"]:
    """Chances. They are even if the fitted tasks differ by no more than sampling noise."""
    related = fit_row_relatedness(fitted)
    distances = host_squared_distances(related.positions(new), related.positions(fitted))
    chances = softmax(-distances / related.width, axis=1)
    return (1 - _ANY_TASK) * chances + _ANY_TASK / len(fitted.counts)

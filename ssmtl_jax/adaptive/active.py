"""Which rows to label next."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssmtl_jax._core.arrays import bucket, matmul, thinned
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.choosing import Belief, Request, choose_cells, choose_rows
from ssmtl_jax.adaptive.fitting import current
from ssmtl_jax.adaptive.members import before_labels
from ssmtl_jax.adaptive.model import AdaptiveModel, locate, with_fitted_classes
from ssmtl_jax.adaptive.queries import Query
from ssmtl_jax.data.ledger import stack
from ssmtl_jax.data.matrix_ledger import MatrixLedger
from ssmtl_jax.data.settings import read_selection
from ssmtl_jax.data.tasks import Tasks

_MAX_LATENTS = 6


def suggest(
    model: AdaptiveModel,
    tasks: Tasks,
    count: int = 1,
    *,
    per_task: bool = False,
    exclude: Any = None,
    return_gain: bool = False,
) -> Any:
    """The row numbers in `tasks` whose labels should teach the model most, the best first.

    A row's worth is how much its label would cut the variance of all rows' predictions, so an
    outlier is worth little. Each pick lowers the worth of the rows that it resembles, in related
    tasks too, so a batch is diverse. Rows that have a label in `tasks`, or in the model, are never
    picked. The model knows its rows as `update` does. One that only equals a labeled row may be
    another, so is picked if too few others are left. Before there are labels to learn from, the
    prior chooses, so the rows spread over the tasks and the columns. On the host.

    Args:
        model: From `fit` or `update`.
        tasks: The rows to choose from, of fitted or new tasks.
        count: How many to pick, or all that are left if they are fewer.
        per_task: Whether `count` is for each task, and not one budget for all.
        exclude: Rows not to pick, as positions or a mask. For a label matrix, cells too.
        return_gain: Whether to also return, for each pick, the share of the predictions' variance
            that its label is expected to take away. Noise is no part of that variance.
    """
    is_excluded = read_selection(exclude, "exclude", tasks.num_rows, model.labeled.num_outputs)
    model, held = current(model), model.problem.held
    if model.candidates:
        query = Query(model, with_fitted_classes(model, tasks))
        tasks, request = query.tasks, Request(*_after_labels(query), count, per_task)
    else:
        tasks, new = locate(model, tasks)
        beliefs = partial(_before_labels, model, tasks, model.problem.prepared.loadings(new))
        request = Request(np.zeros(tasks.num_rows), beliefs, count, per_task)
    if isinstance(held, MatrixLedger):
        choice = choose_cells(held.rows, query.known, tasks, request, is_excluded)
    else:
        choice = choose_rows(held, tasks, request, is_excluded[:, 0])
    return tuple(choice) if return_gain else choice.picked


def _before_labels(
    model: AdaptiveModel, tasks: Tasks, loadings: Array, pool: np.ndarray
) -> list[Belief]:
    """The prior, less what is known from where any labels of the one class so far lie."""
    problem, labeled = model.problem, model.labeled
    both = stack(tasks.subset(pool), labeled.subset(thinned(np.arange(labeled.num_rows), 256)))
    numbers = np.resize(np.arange(both.num_rows), bucket(both.num_rows, 256))
    rows = problem.prepared.rows(both.subset(numbers), loadings, problem.dtype, numbers)
    prior = np.array(_prior(before_labels(problem).covariance, rows), np.float64)
    free, held = slice(len(pool)), slice(len(pool), both.num_rows)
    noisy, cross = prior[held, held] + np.eye(both.num_rows - len(pool)), prior[held, free]
    covariance = prior[free, free] - cross.T @ np.linalg.solve(noisy, cross)
    return [Belief(covariance, np.ones(len(pool)), np.ones(len(pool)))]


def _after_labels(query: Query) -> tuple[np.ndarray, Callable[[np.ndarray], list[Belief]]]:
    """Each cell's doubt, and the beliefs about any pool of them."""
    model, ranks = query.model, query.model.problem.coding.ranks
    found = query.summarize(_doubt, ranks)[0]  # The heaviest member chooses.
    variance, precision = found.reshape(-1, *found.shape[-2:]).transpose(1, 2, 0)
    # A probability moves by p(1 - p) times the move in its logit, and that is the precision too.
    slope = precision if ranks.size else np.ones_like(precision)
    doubt = precision * variance
    latents = np.argsort(-doubt.sum(axis=1))[:_MAX_LATENTS]

    def beliefs(pool: np.ndarray) -> list[Belief]:
        joint = np.array(_joint(model.posteriors[0], query.points(pool)[0], latents), np.float64)
        own = (
            joint[:, : len(pool), : len(pool)],
            precision[latents][:, pool],
            slope[latents][:, pool],
        )
        return [Belief(*parts) for parts in zip(*own, strict=True)]

    return doubt.sum(axis=0), beliefs


def _doubt(family: Any, mean: Array, variance: Array, task: Array, classes: Array) -> Array:
    """The latent variances, and the precisions that a label is expected to add."""
    if not len(classes):
        typical = family.mean(mean, 0 * variance, task)
        return jnp.stack([variance, -jnp.diag(jax.hessian(family.log_prob)(mean, typical, task))])
    # Fisher's information, at MacKay's stand-in for the uncertain latent values.
    latents = mean / jnp.sqrt(1 + jnp.pi / 8 * variance)
    each_class = jax.vmap(jax.value_and_grad(family.log_prob), (None, 0, None))
    log_chances, slopes = each_class(latents, classes, task)
    return jnp.stack([variance, matmul(jnp.exp(log_chances), slopes**2)])


_joint = jax.jit(lambda posterior, rows, latents: posterior.joint(rows, latents))
_prior = jax.jit(lambda covariance, rows: covariance(rows, rows))

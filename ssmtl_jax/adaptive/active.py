"""Which rows to label next."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ssmtl_jax._core.arrays import matmul
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.choosing import Belief, Request, choose_cells, choose_rows
from ssmtl_jax.adaptive.fitting import learn
from ssmtl_jax.adaptive.model import AdaptiveModel, with_fitted_classes
from ssmtl_jax.adaptive.queries import Query
from ssmtl_jax.data.matrix_ledger import MatrixLedger
from ssmtl_jax.data.tasks import Tasks

_MAX_LATENTS = 6


def suggest(
    model: AdaptiveModel, tasks: Tasks, count: int = 1, *, per_task: bool = False
) -> np.ndarray:
    """The row numbers in `tasks` whose labels should teach the model most, the best first.

    A row's worth is how much its label would cut the variance of all rows' predictions, so an
    outlier is worth little. Each pick lowers the worth of the rows that it resembles, in related
    tasks too, so a batch is diverse. Rows that have a label in `tasks`, or in the model, are never
    picked. The model knows its rows as `update` does. One that only equals a labeled row may be
    another, so is picked if too few others are left. On the host.

    Args:
        model: From `fit` or `update`.
        tasks: The rows to choose from, of fitted or new tasks.
        count: How many to pick, or all that are left if they are fewer.
        per_task: Whether `count` is for each task, and not one budget for all.
    """
    if model.version1 is not None and model.candidates:
        model = learn(model.problem)
    query, ranks = Query(model, with_fitted_classes(model, tasks)), model.problem.coding.ranks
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

    held, request = model.problem.held, Request(doubt.sum(axis=0), beliefs, count, per_task)
    if isinstance(held, MatrixLedger):
        return choose_cells(held.rows, query.known, query.tasks, request)
    return choose_rows(held, query.tasks, request)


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

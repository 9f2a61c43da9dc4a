"""A fitted model as a JAX function. The estimators predict through it too."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import full_precision, in_blocks, namespace, pytree, static
from ssmtl_jax._core.compiling import lean_jit, safe_jit
from ssmtl_jax._core.shapes import Array, Key, Positions, Scalar
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.additive.inputs import Rows, as_cells
from ssmtl_jax.adaptive.additive.learning.scores import class_chances
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.inputs.encoding import Encoding
from ssmtl_jax.adaptive.inputs.preparation import row_loadings
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.shapes.posterior import ShapePosterior
from ssmtl_jax.features.table import Encoded
from ssmtl_jax.relations.rows import MAX_FACTORS, RowRelatedness

Loadings = Float[Array, "rows factors"]

Summary = Callable[[additive.Family, Latents, Latents, Scalar, Array], Array]
"""Of one label: from its family, its latent means and variances, its task, and some arguments."""

_ROWS_AT_ONCE = 2048


@pytree
class Voter:
    """One member of the average.

    Attributes:
        loadings: Of each fitted task, then of a typical new one, and last of the average task.
        goes_by_rows: Whether a new task is placed by its rows, and not taken for a typical one.
    """

    posterior: additive.Posterior | ShapePosterior
    family: additive.Family
    weight: Scalar
    loadings: Float[Array, "places factors"]
    goes_by_rows: bool = static()


@pytree
class Predictor:
    """What an estimator's `predictor()` gives. It takes the two arrays that `encode` gives.

    It is a pytree, and works under `jit`, `vmap`, `grad` and `jax.export`. Its fields are not
    public. A position past the fitted tasks is a new task, which is placed by its rows in that
    call. The position -1 is the average task, which has no terms of its own.
    """

    encoding: Encoding
    targets: Targets
    relatedness: RowRelatedness
    voters: tuple[Voter, ...]

    # `jax.jit` needs to hash the function that it is given.
    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def __call__(self, x: Encoded, position: Positions) -> Any:
        """What the estimator's `predict` gives, or for a classifier its `predict_proba`."""
        return _with_any_sharding(_predict, self, *self._checked(x, position))

    def sample(self, key: Key, x: Encoded, position: Positions, count: int) -> Any:
        """`count` joint draws of what a call gives, along a new first axis.

        They show the model's doubt, and have no noise. Draws are joint within one call.
        """
        draw = functools.partial(_sample, count=count)
        return _with_any_sharding(draw, self, key, *self._checked(x, position), row_axis=1)

    def _checked(self, x: Any, position: Any) -> tuple[Encoded, Positions]:
        x, position = jnp.asarray(x), jnp.asarray(position)
        if (
            x.ndim != 2
            or x.shape[1] != self.encoding.width
            or position.shape not in ((), x.shape[:1])
        ):
            raise ValueError(
                f"x must be (rows, {self.encoding.width}) and position (rows,), as encode gives "
                f"them, not {x.shape} and {position.shape}. For one row, pass x[None]."
            )
        if not jnp.issubdtype(position.dtype, jnp.integer):
            raise ValueError(f"position must hold whole numbers, not {position.dtype}.")
        return x.astype(float), jnp.broadcast_to(position, x.shape[:1])

    @property
    def num_tasks(self) -> int:
        return len(self.targets.centres) - 1

    def place(self, position: Positions) -> Positions:
        """New tasks and the average one share the last place, which no label has moved."""
        xp = namespace(position)
        return xp.where(position < 0, self.num_tasks, xp.minimum(position, self.num_tasks))

    def rows(self, x: Encoded, position: Positions, placed: Loadings) -> list[Rows]:
        """As each voter sees them. `placed` is used for the rows of new tasks."""
        xp, rows = namespace(x, position), self.encoding.rows(x, position)
        is_new, found = (position >= self.num_tasks)[:, None], []
        for voter in self.voters:
            loadings = xp.asarray(voter.loadings)[position.clip(-1, self.num_tasks)]
            loadings = xp.where(is_new & voter.goes_by_rows, placed, loadings)
            found.append(dataclasses.replace(rows, loadings=loadings.astype(self.encoding.dtype)))
        return found

    def summarize(
        self,
        summary: Summary,
        arguments: Array,
        x: Encoded,
        position: Positions,
        placed: Loadings,
        run: int = 1,
    ) -> list[Float[Array, "rows outputs ..."]]:
        """For each voter. `arguments` is (outputs, k), such as each output's classes."""
        given = *self.places_and_offsets(x, position), arguments, summary, run
        pairs = zip(self.voters, self.rows(x, position, placed), strict=True)
        return [_summarize(voter, rows, *given) for voter, rows in pairs]

    def average(self, by_voter: Any) -> Array:
        return sum(voter.weight * own for voter, own in zip(self.voters, by_voter, strict=True))

    def places_and_offsets(self, x: Encoded, position: Positions) -> tuple[Array, Array]:
        """What the family is told of each cell, and what is added to its latent values."""
        offsets = self.targets.offsets(self.encoding.log_exposure(x)).astype(self.encoding.dtype)
        outputs = np.arange(offsets.shape[1])
        place = outputs if self.encoding.has_outputs else self.place(position)[:, None]
        return namespace(offsets).broadcast_to(place, offsets.shape), offsets

    def as_predictions(
        self, values: Float[Array, "*draws rows outputs k"], position: Positions
    ) -> Any:
        """In the target's units, and shaped as `predict` or `predict_proba` has them."""
        if not self.targets.has_classes:
            numbers = self.targets.decode(values, self.place(position))[..., 0]
            return numbers if self.encoding.has_outputs else numbers[..., 0]
        chances = [values[..., o, :count] for o, count in enumerate(self.targets.class_counts)]
        chances = [own / own.sum(axis=-1, keepdims=True) for own in chances]
        return chances if self.encoding.has_outputs else chances[0]


def expectation(
    family: additive.Family, mean: Latents, variance: Latents, task: Scalar, classes: Array
) -> Array:
    """Each class's probability, or with no `classes` the mean of a number."""
    if len(classes):
        return class_chances(family, mean, variance, task, classes)
    return jnp.reshape(family.mean(mean, variance, task), 1)


def _summarize(
    voter: Voter,
    rows: Rows,
    place: Array,
    offset: Array,
    arguments: Array,
    summary: Summary,
    run: int,
) -> Array:
    moments = voter.posterior.marginals(voter.posterior.points(rows), run)
    return _each_cell(voter.family, *moments, place, offset, arguments, summary=summary)


@functools.partial(lean_jit, static_argnames="summary")
@full_precision
def _each_cell(
    family: additive.Family,
    mean: ByLatent,
    variance: ByLatent,
    place: Array,
    offset: Array,
    arguments: Array,
    summary: Summary,
) -> Array:
    arguments = jnp.tile(arguments.astype(mean.dtype), (offset.shape[0], 1))
    given = (mean + offset.ravel()).T, variance.T, place.ravel(), arguments
    values = jax.vmap(functools.partial(summary, family))(*given)
    return values.reshape(*offset.shape, *values.shape[1:])


def _draw(
    voter: Voter, key: Key, rows: Rows, place: Array, offset: Array, classes: Array, count: int
) -> Float[Array, "count rows outputs k"]:
    """Of each class's probability, or of a number's mean."""
    points = voter.posterior.points(rows)
    latents = voter.posterior.sample(key, points, count)
    classes = jnp.asarray(classes, latents.dtype)[as_cells(points).output]

    def one_cell(f: Latents, task: Scalar, classes: Array) -> Array:
        if len(classes):
            return jnp.exp(jax.vmap(voter.family.log_prob, (None, 0, None))(f, classes, task))
        return jnp.reshape(voter.family.mean(f, jnp.zeros_like(f), task), 1)

    def one_draw(values: ByLatent) -> Array:
        cells = (values + offset.ravel()).T, place.ravel(), classes
        found = in_blocks(lambda block: jax.vmap(one_cell)(*block), cells, 8 * _ROWS_AT_ONCE)
        return found.reshape(*offset.shape, -1)

    return jax.lax.map(one_draw, latents)


@safe_jit
@full_precision
def _predict(model: Predictor, x: Encoded, position: Positions) -> Any:
    def one_block(block: tuple[Encoded, Positions, Loadings]) -> Array:
        return model.average(model.summarize(expectation, model.targets.ranks, *block))

    values = in_blocks(
        one_block, (x, position, _place_new_tasks(model, x, position)), _ROWS_AT_ONCE
    )
    return model.as_predictions(values, position)


@functools.partial(safe_jit, static_argnames="count")
@full_precision
def _sample(model: Predictor, key: Key, x: Encoded, position: Positions, count: int) -> Any:
    """Each draw is from one voter, which is chosen by its weight."""
    choice_key, key = jax.random.split(key)
    weights = jnp.array([voter.weight for voter in model.voters])
    chosen = jax.random.choice(choice_key, len(weights), (count, 1, 1, 1), p=weights)
    given = *model.places_and_offsets(x, position), model.targets.ranks, count
    seen = model.rows(x, position, _place_new_tasks(model, x, position))
    values = sum(
        jnp.where(chosen == number, _draw(voter, key, rows, *given), 0)
        for number, (voter, rows) in enumerate(zip(model.voters, seen, strict=True))
    )
    return model.as_predictions(values, position)


def _place_new_tasks(model: Predictor, x: Encoded, position: Positions) -> Loadings:
    """For each row, the loadings of a task that has the rows in `x` with that position."""
    nowhere = jnp.zeros((x.shape[0], MAX_FACTORS), x.dtype)
    if not model.relatedness.tasks_differ:
        return nowhere

    def place() -> Loadings:
        task = jnp.searchsorted(jnp.sort(position), position, method="sort")
        embedded = in_blocks(model.encoding.features.embed, x, _ROWS_AT_ONCE)
        counts = jax.ops.segment_sum(jnp.ones_like(x[:, 0]), task, x.shape[0])[task]
        means = jax.ops.segment_sum(embedded, task, x.shape[0])[task] / counts[:, None]
        loadings = in_blocks(
            lambda block: row_loadings(model.relatedness, *block), (means, counts), _ROWS_AT_ONCE
        )
        return loadings.astype(x.dtype)

    return jax.lax.cond((position >= model.num_tasks).any(), place, lambda: nowhere)


def _with_any_sharding(function: Callable[..., Any], *arguments: Any, row_axis: int = 0) -> Any:
    """On a mesh with explicit axes, JAX would ask how to shard each gather. Let it choose."""
    sharding = jax.typeof(arguments[-2]).sharding
    if not sharding.mesh.explicit_axes:
        return function(*arguments)
    by_rows = sharding.update(spec=jax.sharding.PartitionSpec(*[None] * row_axis, sharding.spec[0]))
    return jax.sharding.auto_axes(function, out_sharding=by_rows)(*arguments)

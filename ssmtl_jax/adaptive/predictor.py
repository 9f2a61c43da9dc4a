"""A fitted model as a JAX function. The estimators predict through it too."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import full_precision, in_blocks, namespace, pad_to, pytree, static
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.shapes import Array, Key, Positions, Scalar
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.additive.inputs import Rows
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.inputs.encoding import Encoding
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.members.base import LatentPosterior
from ssmtl_jax.adaptive.members.predictive import Mixture, Predictive
from ssmtl_jax.features.table import Encoded
from ssmtl_jax.relations.rows import MAX_FACTORS, RowRelatedness

Loadings = Float[Array, "rows factors"]

_ROWS_AT_ONCE = 2048


@pytree
class Component:
    """One member as the predictor holds it: calibrated, and with its learnt family in `targets`.

    Attributes:
        loadings: Of each fitted task, then of a typical new one, and last of the average task.
        goes_by_rows: Whether a new task is placed by its rows, and not taken for a typical one.
    """

    posterior: LatentPosterior
    targets: Targets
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
    relatedness: RowRelatedness
    components: tuple[Component, ...]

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
    def targets(self) -> Targets:
        """The heaviest member's. All have the same outputs and classes."""
        return self.components[0].targets

    @property
    def weights(self) -> list[Scalar]:
        return [component.weight for component in self.components]

    @property
    def num_tasks(self) -> int:
        return len(self.targets.centres) - 1

    def task(self, position: Positions) -> Positions:
        """New tasks and the average one share the last place, which no label has moved."""
        xp = namespace(position)
        return xp.where(position < 0, self.num_tasks, xp.minimum(position, self.num_tasks))

    def place_tasks(
        self, means: Float[Array, "tasks features"], counts: Array
    ) -> Float[Array, "tasks factors"]:
        """The loadings to expect of new tasks, whose rows have these means."""
        loadings = self.relatedness.expected_loadings(means, counts) * self.relatedness.tasks_differ
        return pad_to(loadings, loadings.shape[0], MAX_FACTORS)

    def unplaced(self, component: Component, loadings: Loadings) -> Float[Array, " rows"]:
        """Of new tasks: how much of the variance that like tasks share their loadings leave out."""
        are_related = self.relatedness.tasks_differ or not component.goes_by_rows
        return are_related * (1 - (loadings**2).sum(axis=1)).clip(0)

    def rows(self, x: Encoded, position: Positions, placed: Loadings) -> list[Rows]:
        """As each component sees them. `placed` is used for the rows of new tasks."""
        xp, rows = namespace(x, position), self.encoding.rows(x, position)
        is_new, dtype, found = position >= self.num_tasks, self.encoding.dtype, []
        for component in self.components:
            loadings = xp.asarray(component.loadings)[position.clip(-1, self.num_tasks)]
            loadings = xp.where(is_new[:, None] & component.goes_by_rows, placed, loadings)
            unplaced = (is_new * self.unplaced(component, loadings)).astype(dtype)
            found.append(
                dataclasses.replace(rows, loadings=loadings.astype(dtype), unplaced=unplaced)
            )
        return found

    def cells(
        self, x: Encoded, position: Positions
    ) -> tuple[Float[Array, " cells"], Int[Array, " cells"], Int[Array, " cells"]]:
        """Row by row, each cell's log exposure, task and output."""
        xp, num_outputs = namespace(x, position), len(self.targets.base)
        row, output = xp.divmod(xp.arange(x.shape[0] * num_outputs, dtype=np.int32), num_outputs)
        return self.encoding.log_exposure(x)[row], self.task(position)[row], output

    def mixture(self, x: Encoded, position: Positions, placed: Loadings, run: int = 1) -> Mixture:
        """The distribution of each cell of these rows. `run` is as a posterior takes it."""
        cells, members = self.cells(x, position), []
        for component, rows in zip(self.components, self.rows(x, position, placed), strict=True):
            moments = component.posterior.marginals(component.posterior.points(rows), run)
            members.append(Predictive(component.targets, *moments, *cells))
        return Mixture(self.weights, members)

    def as_predictions(self, values: Float[Array, "*draws rows outputs k"]) -> Any:
        """Shaped as `predict` or `predict_proba` has them."""
        if not self.targets.has_classes:
            return values[..., 0] if self.encoding.has_outputs else values[..., 0, 0]
        chances = [values[..., o, :count] for o, count in enumerate(self.targets.class_counts)]
        chances = [own / own.sum(axis=-1, keepdims=True) for own in chances]
        return chances if self.encoding.has_outputs else chances[0]


@safe_jit
@full_precision
def _predict(model: Predictor, x: Encoded, position: Positions) -> Any:
    def one_block(block: tuple[Encoded, Positions, Loadings]) -> Array:
        values = model.mixture(*block).expectations()
        return values.reshape(block[0].shape[0], len(model.targets.base), values.shape[1])

    given = x, position, _place_new_tasks(model, x, position)
    return model.as_predictions(in_blocks(one_block, given, _ROWS_AT_ONCE))


@functools.partial(safe_jit, static_argnames="count")
@full_precision
def _sample(model: Predictor, key: Key, x: Encoded, position: Positions, count: int) -> Any:
    """Each draw is from one component, which is chosen by its weight."""
    choice_key, key = jax.random.split(key)
    weights = jnp.array(model.weights)
    chosen = jax.random.choice(choice_key, len(weights), (count, 1, 1), p=weights)
    seen, cells = (
        model.rows(x, position, _place_new_tasks(model, x, position)),
        model.cells(x, position),
    )
    values: Array = sum(
        jnp.where(chosen == number, _draw(component, key, rows, *cells, count), 0)
        for number, (component, rows) in enumerate(zip(model.components, seen, strict=True))
    )
    return model.as_predictions(values.reshape(count, x.shape[0], len(model.targets.base), -1))


def _draw(
    component: Component,
    key: Key,
    rows: Rows,
    log_exposure: Float[Array, " cells"],
    task: Positions,
    output: Positions,
    count: int,
) -> Float[Array, "count cells k"]:
    """Of each class's probability, or of a number's mean."""
    posterior, targets = component.posterior, component.targets
    latents = posterior.sample(key, posterior.points(rows), count)
    offset = targets.offset(log_exposure, output).astype(latents.dtype)
    given = targets.place(task, output), jnp.asarray(targets.ranks, latents.dtype)[output]

    def one_cell(f: Latents, place: Scalar, classes: Array) -> Array:
        if len(classes):
            return jnp.exp(targets.family.class_log_probs(f, classes, place))
        return jnp.reshape(targets.family.mean(f, jnp.zeros_like(f), place), 1)

    def one_draw(values: ByLatent) -> Array:
        cells = (values + offset).T, *given
        return in_blocks(lambda block: jax.vmap(one_cell)(*block), cells, 8 * _ROWS_AT_ONCE)

    return targets.decode(jax.lax.map(one_draw, latents), task, output)


def _place_new_tasks(model: Predictor, x: Encoded, position: Positions) -> Loadings:
    """For each row, the loadings of a task that has the rows in `x` with that position."""
    nowhere = jnp.zeros((x.shape[0], MAX_FACTORS), x.dtype)
    if not model.relatedness.tasks_differ:
        return nowhere

    def place() -> Loadings:
        task = jnp.searchsorted(jnp.sort(position), position, method="sort")
        embedded = in_blocks(model.encoding.features.embed, x, _ROWS_AT_ONCE)
        counts = jax.ops.segment_sum(jnp.ones(x.shape[0], x.dtype), task, x.shape[0])[task]
        means = jax.ops.segment_sum(embedded, task, x.shape[0])[task] / counts[:, None]
        loadings = in_blocks(lambda own: model.place_tasks(*own), (means, counts), _ROWS_AT_ONCE)
        return loadings.astype(x.dtype)

    return jax.lax.cond((position >= model.num_tasks).any(), place, lambda: nowhere)


def _with_any_sharding(function: Callable[..., Any], *arguments: Any, row_axis: int = 0) -> Any:
    """On a mesh with explicit axes, JAX would ask how to shard each gather. Let it choose."""
    sharding = jax.typeof(arguments[-2]).sharding
    if not sharding.mesh.explicit_axes:
        return function(*arguments)
    by_rows = sharding.update(spec=jax.sharding.PartitionSpec(*[None] * row_axis, sharding.spec[0]))
    return jax.sharding.auto_axes(function, out_sharding=by_rows)(*arguments)

"""Joint draws of new labels, for the rows of a query. On the host.

Their programs have one shape, whatever the numbers of rows, labels and draws.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import host_rng
from ssmtl_jax._core.finite import require_finite
from ssmtl_jax._core.progress import tracked_if_slow
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, Scalar
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.additive.pieces import piece
from ssmtl_jax.adaptive.inputs.targets import Targets
from ssmtl_jax.adaptive.predicting.queries import Query

_VALUES_AT_ONCE = 2**15


def draw_labels(query: Query, key: Key, count: int) -> Shaped[Array, "rows outputs count"]:
    """Numbers in their units, or positions among the classes. Each draw is from one member."""
    predictor, num_rows, num_outputs = query.predictor, query.tasks.num_rows, query.num_outputs
    num_cells = num_rows * num_outputs
    num_latents = max(component.targets.family.num_latents for component in predictor.components)
    limits.check_memory(
        24.0 * (num_cells + query.model.labeled.has_label.size) * count * num_latents,
        f"Making {count:,} joint draws of {num_rows:,} rows",
        "Ask for fewer draws at a time, each time with another random_state.",
    )
    weights = np.array(predictor.weights, float)
    chosen = host_rng(key).choice(len(weights), count, p=weights / weights.sum())
    log_exposure, task, output = predictor.cells(*query.encode(np.arange(num_rows))[:2])
    points, draws = query.points(np.arange(num_cells)), np.empty((num_cells, count))
    for number, share in zip(*np.unique_counts(chosen), strict=True):
        posterior, targets = (
            (component := predictor.components[number]).posterior,
            component.targets,
        )
        latent_key, label_key = jax.random.split(jax.random.fold_in(key, number))
        latents = posterior.sample_for_host(latent_key, points[number], int(share))
        latents = latents[..., :num_cells].mT
        latents = latents + targets.offset(log_exposure, output)[:, None].astype(latents.dtype)
        drawn = labels_given_latents(targets, label_key, latents, task, output)
        draws[:, chosen == number] = drawn.T
    dtype = np.int32 if predictor.targets.has_classes else draws.dtype
    return draws.reshape(num_rows, num_outputs, count).astype(dtype, copy=False)


def labels_given_latents(
    targets: Targets,
    key: Key,
    latents: Float[Array, "count cells latents"],
    task: Positions,
    output: Positions,
    parts: Float[Array, "cells parts"] | None = None,
) -> Float[Array, "count cells"]:
    """In the target's units. A label of several `parts`, such as two ends, narrows its cell's."""
    count, num_cells, num_latents = latents.shape
    size, place = max(_VALUES_AT_ONCE // num_latents, 1), targets.place(task, output)
    found: list[np.ndarray] = []
    for start in tracked_if_slow(range(0, count * num_cells, size), "drawing"):
        draw, cell = np.divmod(np.arange(start, start + size) % (count * num_cells), num_cells)
        given = targets.real_ranks[output[cell]], latents[draw, cell], place[cell].astype(np.int32)
        known = None if parts is None else parts[cell]
        found.append(_labels(targets.family, key, len(found), *given, known))
    drawn = require_finite(np.concatenate(found)[: count * num_cells], "draws")
    return targets.decode_labels(drawn.reshape(count, -1, 1), task, output)[..., 0]


@piece
def _labels(
    family: Family,
    key: Key,
    block: Scalar,
    classes: Int[Array, "cells classes"],
    latents: Float[Array, "cells latents"],
    place: Int[Array, " cells"],
    parts: Float[Array, "cells parts"] | None,
) -> Column:
    def one_cell(key: Key, classes: Array, f: Latents, task: Scalar, y: Array | None) -> Scalar:
        if len(classes):
            log_chances = family.class_log_probs(f, classes.clip(0).astype(f.dtype), task)
            return jax.random.categorical(key, jnp.where(classes < 0, -jnp.inf, log_chances))
        new = jnp.reshape(family.sample(key, f, task), ()).astype(f.dtype)
        return new if y is None else jnp.where(jnp.isnan(y[0]), new, family.given(key, f, y, task))

    keys = jax.random.split(jax.random.fold_in(key, block), len(place))
    return jax.vmap(one_cell)(keys, classes, latents, place, parts)

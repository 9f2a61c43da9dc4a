"""Joint draws of new labels, for the rows of a query. On the host.

Their programs have one shape, whatever the numbers of rows, labels and draws.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, Shaped

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import full_precision, host_rng
from ssmtl_jax._core.compiling import lean_jit
from ssmtl_jax._core.finite import require_finite
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, Scalar
from ssmtl_jax.adaptive.additive import Family
from ssmtl_jax.adaptive.additive.families import Latents
from ssmtl_jax.adaptive.predicting.queries import Query

_VALUES_AT_ONCE = 2**15


def draw_labels(query: Query, key: Key, count: int) -> Shaped[Array, "rows outputs count"]:
    """Numbers in their units, or positions among the classes. Each draw is from one member."""
    predictor, num_rows = query.model.predictor, query.tasks.num_rows
    targets, num_cells = predictor.targets, num_rows * query.num_outputs
    all_cells = num_cells + query.model.labeled.has_label.size
    limits.check_memory(
        24.0 * all_cells * count * targets.family.num_latents,
        f"Making {count:,} joint draws of {num_rows:,} rows",
        "Ask for fewer draws at a time, each time with another random_state.",
    )
    weights = np.array([voter.weight for voter in predictor.voters], float)
    chosen = host_rng(key).choice(len(weights), count, p=weights / weights.sum())
    x, position, _ = query.encode(np.arange(num_rows))
    place, offset = predictor.places_and_offsets(x, position)
    points, draws = (
        query.points(np.arange(num_cells)),
        np.empty((count, num_rows, query.num_outputs)),
    )
    for number, share in zip(*np.unique_counts(chosen), strict=True):
        voter, (latent_key, own_key) = (
            predictor.voters[number],
            jax.random.split(jax.random.fold_in(key, number)),
        )
        latents = voter.posterior.sample_for_host(latent_key, points[number], int(share))
        latents = latents[..., :num_cells].mT.reshape(share, num_rows, query.num_outputs, -1)
        for output, classes in enumerate(targets.real_ranks):
            f = latents[:, :, output] + offset[:, output, None]
            given = voter.family, jax.random.fold_in(own_key, output), f, place[:, output], classes
            draws[chosen == number, :, output] = labels_given_latents(*given)
    draws = np.moveaxis(draws, 0, 2)
    if targets.has_classes:
        return draws.astype(np.int32)
    return targets.decode(draws, predictor.place(query.position))


def labels_given_latents(
    family: Family,
    key: Key,
    latents: Float[Array, "count rows latents"],
    place: Positions,
    classes: Int[Array, " classes"],
    parts: Float[Array, "rows parts"] | None = None,
) -> Float[Array, "count rows"]:
    """As the family has them. A label of several `parts`, such as two ends, narrows its row's."""
    count, num_rows, num_latents = latents.shape
    size = max(_VALUES_AT_ONCE // num_latents, 1)
    found: list[np.ndarray] = []
    for start in range(0, count * num_rows, size):
        draw, row = np.divmod(np.arange(start, start + size) % (count * num_rows), num_rows)
        cells = latents[draw, row], place[row], None if parts is None else parts[row]
        found.append(_labels(family, key, len(found), classes, *cells))
    return require_finite(np.concatenate(found)[: count * num_rows], "draws").reshape(count, -1)


@lean_jit
@full_precision
def _labels(
    family: Family,
    key: Key,
    block: Scalar,
    classes: Int[Array, " classes"],
    latents: Float[Array, "cells latents"],
    place: Int[Array, " cells"],
    parts: Float[Array, "cells parts"] | None,
) -> Column:
    def one_cell(key: Key, f: Latents, task: Scalar, y: Array | None) -> Scalar:
        if len(classes):
            each_class = jax.vmap(family.log_prob, (None, 0, None))
            log_chances = each_class(f, classes.clip(0).astype(f.dtype), task)
            return jax.random.categorical(key, jnp.where(classes < 0, -jnp.inf, log_chances))
        new = jnp.reshape(family.sample(key, f, task), ()).astype(f.dtype)
        return new if y is None else jnp.where(jnp.isnan(y[0]), new, family.given(key, f, y, task))

    keys = jax.random.split(jax.random.fold_in(key, block), len(place))
    return jax.vmap(one_cell)(keys, latents, place, parts)

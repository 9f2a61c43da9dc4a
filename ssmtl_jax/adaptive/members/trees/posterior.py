"""Trees as latent values with doubt. All traceable."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import namespace, project, pytree
from ssmtl_jax._core.shapes import Array, Key, Positions, Scalar
from ssmtl_jax.adaptive.additive import pieces
from ssmtl_jax.adaptive.additive.inputs import Points, Rows, as_cells
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.additive.solvers.components import levels_of
from ssmtl_jax.adaptive.additive.solvers.prior_draws import first_equal, normals
from ssmtl_jax.adaptive.members.trees.forest import Forest, Inputs, Outputs
from ssmtl_jax.adaptive.members.trees.levels import LevelMeans


@pytree
class Link:
    """From what trees predict, which is a label's mean, to the latent value that has that mean.

    Attributes:
        latents: Evenly spaced.
        outputs: What the trees would give at each, in each task and last in any other. They rise.
    """

    latents: Float[Array, " grid"]
    outputs: Float[Array, "tasks grid"]

    def __call__(self, outputs: Outputs, task: Positions) -> ByLatent:
        xp, count = namespace(self, outputs, task), len(self.outputs)
        table = xp.asarray(self.outputs)[xp.where(task < 0, -1, xp.minimum(task, count - 1))]
        above = (table[:, None] < outputs[..., None]).sum(axis=2).clip(1, table.shape[1] - 1)
        low, high = (xp.take_along_axis(table, own, axis=1) for own in (above - 1, above))
        share = ((outputs - low) / xp.where(high > low, high - low, np.inf)).clip(0, 1)
        return (self.latents[0] + (above - 1 + share) * (self.latents[1] - self.latents[0])).T


@pytree
class Doubt:
    """That of a linear mixed model whose residuals are as large as the trees' held-out errors.

    Attributes:
        root: Of the covariance of an intercept and the scores' slopes.
        scale: The deviation of a latent value for one of the labels'.
    """

    levels: tuple[LevelMeans, ...]
    root: Float[Array, "features features"]
    scale: Scalar

    def parts(self, rows: Rows) -> tuple[Array, list[tuple[Positions, Array]]]:
        """Loadings on noise that all rows share, and each grouping's levels and deviations."""
        shared = self.scale * (self.root[0] + project(rows.features["scores"], self.root[1:]))
        grouped = [
            (level, self.scale * means(level)[1] ** 0.5)
            for means, level in zip(self.levels, levels_of(rows), strict=True)
        ]
        grouped[0] = rows.task, grouped[0][1] * (rows.task >= 0)  # The average task is known.
        return shared, grouped

    def variances(self, rows: Rows) -> Float[Array, " rows"]:
        shared, grouped = self.parts(rows)
        return (shared**2).sum(axis=1) + sum(deviation**2 for _, deviation in grouped)


@pytree
class TreePosterior:
    """It answers as an `additive.Posterior` does."""

    forest: Forest
    link: Link
    doubt: Doubt
    sharpness: Scalar = 1.0

    def points(self, rows: Rows) -> Points:
        return rows

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        return _marginals(self, as_cells(rows).rows)

    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        shared, grouped = self.doubt.parts(as_cells(rows).rows)
        total = project(shared, shared.T)
        for level, deviation in grouped:
            total += (level[:, None] == level) * deviation[:, None] * deviation
        return namespace(total).broadcast_to(total, (len(self.forest.base[latents]), *total.shape))

    def variances_of_sums(
        self, rows: Points, weights: Float[Array, "latents sums rows"]
    ) -> Float[Array, " sums"]:
        return (project(weights, self.joint(rows)[0]) * weights).sum(axis=(0, 2))

    def sample(self, key: Key, rows: Points, count: int) -> Float[Array, "count latents rows"]:
        draws, (shared, grouped) = self.marginals(rows)[0], self.doubt.parts(as_cells(rows).rows)
        keys, shape = jax.random.split(key, 1 + len(grouped)), (count, len(draws))
        draws = draws + project(normals(keys[0], (*shape, shared.shape[1]), draws.dtype), shared.T)
        for own, (level, deviation) in zip(keys[1:], grouped, strict=True):
            noise = normals(own, (*shape, len(level)), draws.dtype)
            draws += deviation * noise[..., first_equal(level)]
        return draws

    def sample_for_host(self, key: Key, rows: Points, count: int) -> Float[Array, "count _ rows"]:
        return np.asarray(self.sample(key, rows, count))


def tree_inputs(rows: Rows, level_means: list[Outputs]) -> Inputs:
    scores = rows.features["scores"]
    return namespace(scores, level_means).hstack([scores, *level_means]).astype(scores.dtype)


@pieces.whole_or_in_pieces
def _marginals(posterior: TreePosterior, rows: Rows) -> tuple[ByLatent, ByLatent]:
    pairs = zip(posterior.doubt.levels, levels_of(rows), strict=True)
    x = tree_inputs(rows, [means(level)[0] for means, level in pairs])
    mean = posterior.sharpness * posterior.link(_outputs(posterior.forest, x), rows.task)
    variance = namespace(mean).broadcast_to(posterior.doubt.variances(rows), mean.shape)
    return mean.astype(x.dtype), variance.astype(x.dtype)


@pieces.piece
def _outputs(forest: Forest, x: Inputs) -> Outputs:
    return forest(jnp.asarray(x))

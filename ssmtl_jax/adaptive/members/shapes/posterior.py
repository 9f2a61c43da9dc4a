"""The logits that the experts have agreed on, as a function of any rows. All traceable."""

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import namespace, project, pytree
from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.adaptive.additive.inputs import Points, Rows, as_cells
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.additive.solvers.prior_draws import normals
from ssmtl_jax.features.neighbour_graph import NeighbourGraph


@pytree
class ShapePosterior:
    """It answers as an `additive.Posterior` does.

    The experts give no doubt of their own. One `deviation` stands in, which varies slowly along the
    manifold, so that rows of one clump are wrong together.
    """

    graph: NeighbourGraph
    at_nodes: Float[Array, "nodes latents"]
    slopes: Float[Array, "inputs latents"]
    deviation: Scalar = 0.7

    def points(self, rows: Rows) -> Points:
        return rows

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        x = as_cells(rows).rows.features["components"][:, : len(self.slopes) - 1]
        linear = project(x, self.slopes[:-1]) + self.slopes[-1]
        mean = (self.graph.interpolate(x, self.at_nodes) + linear).astype(x.dtype).T
        return mean, namespace(mean).full_like(mean, self.deviation**2)

    def joint(self, rows: Points, latents: Array = ...) -> Float[Array, "latents rows rows"]:
        root = self._root(rows)
        count = len(self.slopes.T[latents])
        return namespace(root).broadcast_to(project(root, root.T), (count, len(root), len(root)))

    def variances_of_sums(
        self, rows: Points, weights: Float[Array, "latents sums rows"]
    ) -> Float[Array, " sums"]:
        return (project(weights, self._root(rows)) ** 2).sum(axis=(0, 2))

    def sample(self, key: Key, rows: Points, count: int) -> Float[Array, "count latents rows"]:
        mean, root = self.marginals(rows)[0], self._root(rows)
        noise = normals(key, (count, len(mean), root.shape[1]), mean.dtype)
        return mean + project(noise, root.T)

    def sample_for_host(self, key: Key, rows: Points, count: int) -> Float[Array, "count _ rows"]:
        return np.asarray(self.sample(key, rows, count))

    def _root(self, rows: Points) -> Float[Array, "rows k"]:
        return self.deviation * as_cells(rows).rows.features["manifold"]

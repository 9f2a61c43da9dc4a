"""A sum of trees as plain arrays. All traceable."""

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int

from ssmtl_jax._core.arrays import einsum, pytree
from ssmtl_jax._core.shapes import Array, Scalar

Inputs = Float[Array, "rows inputs"]
Outputs = Float[Array, "rows k"]

SECANT_STEP = 0.25
"""In an input's own units, which for a number are about its standard deviation."""


@pytree
class Forest:
    """All trees' nodes are numbered together. A leaf is its own child.

    Attributes:
        children: Where a row goes if its input is at most the threshold, and where otherwise.
        depth: Of the deepest tree.
    """

    roots: Int[Array, " trees"]
    inputs: Int[Array, " nodes"]
    thresholds: Float[Array, " nodes"]
    children: Int[Array, "nodes 2"]
    values: Float[Array, "nodes k"]
    base: Float[Array, " k"]
    depth: Scalar

    def __call__(self, x: Inputs) -> Outputs:
        """Its slope in an input is the secant between a `SECANT_STEP` below and one above.

        A step function's own slope is zero wherever it has one, and would tell an optimizer that
        nothing matters. The secant is the exact slope of its mean over that stretch.
        """
        return self.steps(x) + _zero_with_secants(self, x)

    def steps(self, x: Inputs) -> Outputs:
        x, thresholds = jax.lax.stop_gradient((x, self.thresholds))
        inputs, children = jnp.asarray(self.inputs), jnp.ravel(self.children)

        def descend(_: Scalar, node: Int[Array, "rows trees"]) -> Array:
            values = jnp.take_along_axis(x, inputs[node], axis=1, mode="promise_in_bounds")
            return children[2 * node + (values > jnp.asarray(thresholds)[node])]

        start = jnp.broadcast_to(self.roots, (x.shape[0], len(self.roots)))
        leaves = jax.lax.fori_loop(0, jnp.asarray(self.depth), descend, start)
        return self.base + jnp.asarray(self.values)[leaves].sum(axis=1)


@jax.custom_jvp
def _zero_with_secants(forest: Forest, x: Inputs) -> Outputs:
    return jnp.zeros((x.shape[0], len(forest.base)), x.dtype)


@_zero_with_secants.defjvp
def _secants(given: tuple[Forest, Inputs], changes: tuple[Forest, Inputs]) -> tuple[Array, Array]:
    forest, x = given

    def secant(step: Float[Array, " inputs"]) -> Outputs:
        above, below = jax.vmap(forest)(jnp.stack([x + step, x - step]))
        return (above - below) / (2 * SECANT_STEP)

    slopes = jax.lax.map(secant, SECANT_STEP * jnp.eye(x.shape[1], dtype=x.dtype))
    return _zero_with_secants(forest, x), einsum("irk,ri->rk", slopes, changes[1])

"""A posterior as one program whose arrays stay with JAX, for one row at a time. On the host.

One row is little arithmetic. Its time would go to filling tiles, and to flattening the pytree.
"""

import functools
from typing import Any

import jax

from ssmtl_jax._core import devices
from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive.additive.inputs import Points
from ssmtl_jax.adaptive.additive.pieces import piece
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.members.base import LatentPosterior


class HeldPosterior:
    """It has the two methods that a `Predictor.mixture` calls."""

    def __init__(self, posterior: LatentPosterior) -> None:
        self.points = posterior.points
        with devices.on_host(), jax.core.eval_context():
            self._leaves, self._structure = jax.tree.flatten(jax.device_put(posterior))

    def marginals(self, rows: Points, run: int = 1) -> tuple[ByLatent, ByLatent]:
        return _marginals(self._leaves, rows, structure=self._structure)


@functools.partial(piece, static_argnames="structure")
def _marginals(leaves: list[Array], rows: Points, structure: Any) -> tuple[ByLatent, ByLatent]:
    return jax.tree.unflatten(structure, leaves).marginals(rows)

"""Linear models on host tables of any width, dense or sparse."""

import dataclasses

import numpy as np
from jaxtyping import Float

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import bucket, group_rows, pad_to, to_dense
from ssmtl_jax._core.shapes import (
    Array,
    Positions,
    Table,
    Weights,
)
from ssmtl_jax.features.basis import GramBasis, gram_basis, linear_basis

_ALWAYS_NARROW = 64


@dataclasses.dataclass(frozen=True)
class LinearDesign:
    """The rows of a linear model, in whichever of weight space and row space is smaller."""

    features: Float[Array, "rows weights"]
    offset: Float[Array, " features"]  # what was subtracted from each row
    gram: GramBasis | None

    @property
    def hidden_weights(self) -> int:
        """How many more weights the model has than `features` has columns."""
        return 1 + len(self.offset) - self.features.shape[1]

    def expand(self, params: Weights) -> Float[Array, "tasks coefficients"]:
        """Each task's intercept, then its coefficients on the table's columns."""
        if self.gram is None:
            return params
        return np.hstack(
            [params[:, :1], self.gram.expand(params[:, 1 : 1 + len(self.gram.factor)])]
        )


def linear_design(x: Table, offset: Float[Array, " features"]) -> LinearDesign:
    """The design for the rows `x` that a likelihood touches, less `offset`."""
    num_rows, width = x.shape
    if width > max(num_rows, _ALWAYS_NARROW):
        gram = gram_basis(x, offset)
        return LinearDesign(pad_to(gram(x), num_rows, bucket(1 + len(gram.factor))), offset, gram)
    limits.check_memory(
        20.0 * num_rows * width,
        f"A linear model on {num_rows:,} rows of {width:,} features",
        "Use semi_supervised=False, which needs the labeled rows only, or AdaptiveMTLClassifier.",
    )
    return LinearDesign(linear_basis((to_dense(x) - offset).astype(x.dtype)), offset, None)


def taskwise_products(
    x: Table, coefficients: Float[Array, "tasks k features"], task: Positions
) -> Float[Array, "rows k"]:
    """Each row of `x` times its own task's `coefficients`."""
    products = np.zeros((x.shape[0], coefficients.shape[1]))
    for own, rows in group_rows(task):
        products[rows] = x[rows] @ coefficients[own].T.astype(np.float64)
    return products

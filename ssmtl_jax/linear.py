"""Linear models on host tables of any width, dense or sparse."""

import dataclasses

import numpy as np

from ssmtl_jax import limits
from ssmtl_jax._arrays import Matrix, bucket, is_sparse, pad_to
from ssmtl_jax.basis import GramBasis, gram_basis, linear_basis

_ALWAYS_NARROW = 64


@dataclasses.dataclass(frozen=True)
class LinearDesign:
    """The rows of a linear model, in whichever of weight space and row space is smaller."""

    features: np.ndarray  # (rows, weights)
    offset: np.ndarray  # (features,), what was subtracted from each row
    gram: GramBasis | None

    @property
    def hidden_weights(self) -> int:
        """How many more weights the model has than `features` has columns."""
        return 1 + len(self.offset) - self.features.shape[1]

    def expand(self, params: np.ndarray) -> np.ndarray:
        """Fitted (tasks, weights) as (tasks, 1 + features): an intercept, then coefficients."""
        if self.gram is None:
            return params
        return np.hstack(
            [params[:, :1], self.gram.expand(params[:, 1 : 1 + len(self.gram.factor)])]
        )


def linear_design(x: Matrix, offset: np.ndarray) -> LinearDesign:
    """The design for the rows `x` (rows, features) that a likelihood touches, less `offset`."""
    num_rows, width = x.shape
    if width > max(num_rows, _ALWAYS_NARROW):
        gram = gram_basis(x, offset)
        return LinearDesign(pad_to(gram(x), num_rows, bucket(1 + len(gram.factor))), offset, gram)
    limits.check_memory(
        20.0 * num_rows * width,
        f"A linear model on {num_rows:,} rows of {width:,} features",
        "Use semi_supervised=False, which needs the labeled rows only, or AdaptiveMTLClassifier.",
    )
    dense = x.toarray() if is_sparse(x) else x
    return LinearDesign(linear_basis((dense - offset).astype(x.dtype)), offset, None)


def taskwise_products(x: Matrix, coefficients: np.ndarray, task: np.ndarray) -> np.ndarray:
    """(rows, k): each row of `x` times its own task's `coefficients` (tasks, k, features)."""
    products = np.zeros((x.shape[0], coefficients.shape[1]))
    by_task = np.argsort(task, kind="stable")
    present, starts = np.unique(task[by_task], return_index=True)
    for own, rows in zip(present, np.split(by_task, starts[1:]), strict=True):
        products[rows] = x[rows] @ coefficients[own].T.astype(np.float64)
    return products

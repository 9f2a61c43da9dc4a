"""Names for the types and array shapes that many signatures share."""

from typing import Any, TypeAlias

from jaxtyping import Bool, Float, Int, Shaped

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""

Matrix: TypeAlias = Any
"""An `Array` with two axes, or a SciPy sparse matrix."""

PyTree: TypeAlias = Any
Key: TypeAlias = Any
Scalar: TypeAlias = Shaped[Array, ""]
Table: TypeAlias = Shaped[Matrix, "rows features"]
Column: TypeAlias = Shaped[Array, " rows"]
Mask: TypeAlias = Bool[Array, " rows"]
Positions: TypeAlias = Int[Array, " rows"]
Weights: TypeAlias = Float[Array, "tasks weights"]
TaskMatrix: TypeAlias = Float[Array, "tasks tasks"]

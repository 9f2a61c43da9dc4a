"""The last look at numbers before they leave the library. On the host."""

import numpy as np

from ssmtl_jax._core.shapes import Array


def require_finite(values: Array, what: str) -> Array:
    """`values`, unless one is NaN or infinite. `what` names them, in the plural."""
    if not (is_finite := np.isfinite(values)).all():
        raise FloatingPointError(
            f"{np.sum(~is_finite):,} of {is_finite.size:,} {what} are not finite. Look for extreme "
            "values in X, and try any family of your own with checks.check_family."
        )
    return values

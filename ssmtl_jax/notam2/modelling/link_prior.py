"""How likely a link between two views is before any label. On the host.

A pair of views tends to take the same atom as the views themselves, and a view that is on has no
spike. So between two used views, a link is much likelier than not.
"""

import functools

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.notam2.modelling.parameters import Settings

_SIMULATED = 20_000


@functools.lru_cache(16)
def link_prior(settings: Settings, num_views: int) -> Float[Array, " views-1"]:
    """The probability of a link between two used views, if 0, 1, ... of the others are used too."""
    rng, (shape, rate) = np.random.default_rng(0), settings.alpha_prior
    alpha = rng.gamma(shape, 1 / rate, (_SIMULATED, 1)).clip(1e-6)
    is_slab = rng.random((_SIMULATED, settings.truncation)) > settings.spike_probability

    def sticks() -> Float[Array, "simulated sticks"]:
        return -np.expm1(-rng.exponential(size=(_SIMULATED, settings.truncation - 1)) / alpha)

    def chance_of_a_slab(stops: Float[Array, "simulated sticks"]) -> Float[Array, " simulated"]:
        passed = np.cumprod(np.c_[np.ones(_SIMULATED), 1 - stops], axis=1)
        return np.sum(passed * np.c_[stops, np.ones(_SIMULATED)] * is_slab, axis=1).clip(0, 1)

    first, second = sticks(), sticks()
    both_on = chance_of_a_slab(first**2) * chance_of_a_slab(second**2)
    others = np.reshape(
        [chance_of_a_slab(sticks() ** 2) for _ in range(num_views - 2)], (-1, _SIMULATED)
    )
    patterns = (
        others[:count].prod(0) * (1 - others[count:]).prod(0) for count in range(num_views - 1)
    )
    linked = chance_of_a_slab(first * second)
    return np.array([np.average(linked, weights=both_on * own + 1e-300) for own in patterns])

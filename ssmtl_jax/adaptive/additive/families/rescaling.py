"""Brings the latent values of any family to the scale that the prior expects."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import float_dtype, thinned
from ssmtl_jax._core.compiling import safe_jit
from ssmtl_jax._core.shapes import Array, Column, Key, Positions, Scalar
from ssmtl_jax.adaptive.additive.families.base import Family, Latents, Wrapper
from ssmtl_jax.adaptive.additive.learnable import fixed

_MOST_LABELS = 1024
_WORST = 1e30


class Rescaled(Wrapper):
    """The `inner` family, with the latent values f = centre + scale · g for the model's g."""

    centre: Latents = fixed()
    scale: Latents = fixed()

    unit = 1.0

    def log_prob(self, f: Latents, y: Array, task: Scalar) -> Scalar:
        return self.inner.log_prob(self.centre + self.scale * f, y, task)

    def start(self, y: Array, task: Scalar) -> Array:
        """Without a guess, the most probable node of the quadrature under a standard prior.

        A steep likelihood is so curved far from its label that a site could not start there.
        """
        if (guess := self.inner.start(y, task)) is not None:
            return (guess - self.centre) / self.scale
        nodes = jnp.asarray(self.quadrature[0], y.dtype)
        log_probs = jax.vmap(self.log_prob, (0, None, None))(nodes, y, task)
        return nodes[jnp.nanargmax(log_probs - jnp.sum(nodes**2, axis=1) / 2)]

    def sample(self, key: Key, f: Latents, task: Scalar) -> Scalar:
        return self.inner.sample(key, self.centre + self.scale * f, task)

    def given(self, key: Key, f: Latents, y: Array, task: Scalar) -> Scalar:
        return self.inner.given(key, self.centre + self.scale * f, y, task)

    def survival(self, mean: Latents, variance: Latents, task: Scalar, y: Scalar) -> Scalar:
        return self.inner.survival(*self._moments(mean, variance), task, y)

    def mean(self, mean: Latents, variance: Latents, task: Scalar) -> Scalar:
        return self.inner.mean(*self._moments(mean, variance), task)

    def quantile(self, mean: Latents, variance: Latents, task: Scalar, level: Scalar) -> Scalar:
        return self.inner.quantile(*self._moments(mean, variance), task, level)

    def _moments(self, mean: Latents, variance: Latents) -> tuple[Latents, Latents]:
        return self.centre + self.scale * mean, self.scale**2 * variance


def rescaled(
    family: Family,
    y: Float[Array, "labels ..."],
    task: Positions | None = None,
    weight: Column | None = None,
    offset: Column | None = None,
) -> Rescaled:
    """`family`, made fit for targets in any units. On the host. The estimators call it for you.

    The family still sees `y` as it is. One latent value for all labels, and the family's scalar
    fields, are fitted by maximum likelihood. That gives the centre of the latent values, and the
    start of the fields. The scale is how far the labels would pull the latent value each way.
    With an `offset`, which is added to the latent value as it is, the scale stays at one.

    Example:
        >>> from ssmtl_jax.adaptive import additive
        >>> found = additive.rescaled(additive.Gaussian(), np.array([90.0, 110.0] * 20))
        >>> found.centre.round().tolist(), found.scale.round().tolist()
        ([100.0], [10.0])
    """
    from scipy import optimize

    y, count, num_latents = np.asarray(y), len(y), family.num_latents
    defaults = ((task, np.zeros(count, int)), (weight, np.ones(count)), (offset, np.zeros(count)))
    columns = [y, *(default if given is None else np.asarray(given) for given, default in defaults)]
    kept, dtype = thinned(np.flatnonzero(columns[2] > 0), _MOST_LABELS), float_dtype(y * 1.0)
    y, task, weights, offsets = (column[kept] for column in columns)
    # Zero weights pad the labels, so that their number costs no compilation.
    labels = [
        np.resize(column, (_MOST_LABELS, *column.shape[1:]))
        for column in (y.astype(dtype), task, offsets.astype(dtype))
    ]
    weights = np.pad(weights / weights.sum(), (0, _MOST_LABELS - len(kept)))

    fields, structure = jax.tree.flatten(family.learnt())
    scalars = [number for number, field in enumerate(fields) if np.ndim(field) == 0]

    def with_scalars(values: np.ndarray) -> Family:
        moved = dict(zip(scalars, values, strict=True))
        leaves = [np.asarray(moved.get(n, field), dtype) for n, field in enumerate(fields)]
        return family.with_learnt(jax.tree.unflatten(structure, leaves))

    def log_probs(values: np.ndarray) -> Column:
        latents = values[:num_latents].astype(dtype)
        return np.asarray(_log_probs(with_scalars(values[num_latents:]), latents, *labels), float)

    def loss(values: np.ndarray) -> float:
        return float(np.nan_to_num(-weights @ log_probs(values), nan=_WORST).clip(-_WORST, _WORST))

    typical = float(np.median(y.reshape(len(y), -1)[:, 0]))
    starts = [
        np.r_[centre, np.zeros(num_latents - 1), [float(fields[n]) for n in scalars]]
        for centre in (0.0, typical, np.log(np.abs(y).mean() + 1e-30))
    ]
    with np.errstate(all="ignore"):
        options = {"xtol": 1e-3, "ftol": 1e-5, "maxfev": 3000}
        best = optimize.minimize(loss, min(starts, key=loss), method="Powell", options=options).x
        if loss(best) >= _WORST:
            raise ValueError(
                f"{type(family).__name__}.log_prob is not finite for some labels, whatever the "
                "latent value. Look for targets that it does not allow."
            )
        axes = np.eye(len(best))[:num_latents]
        scale = [1.0 if offset is not None else _spread(log_probs, weights, best, a) for a in axes]
    inner = with_scalars(best[num_latents:])
    return Rescaled(inner, best[:num_latents].astype(dtype), np.array(scale, dtype))


def _spread(
    log_probs: Callable[[np.ndarray], Column], weights: Column, best: np.ndarray, axis: np.ndarray
) -> float:
    """For a normal family, this is the labels' standard deviation, whatever its own noise is."""
    at_best, distance = log_probs(best), 1.0
    # Find the distance at which a label's log likelihood has fallen by a half, on average.
    for _ in range(40):
        above, below = log_probs(best + distance * axis), log_probs(best - distance * axis)
        fall = np.nan_to_num(weights @ (at_best - (above + below) / 2), nan=_WORST)
        if 0.48 < fall < 0.52:
            slopes = (above - below) / (2 * distance)
            return max(distance, distance**2 * float(np.sqrt(weights @ slopes**2)))
        distance *= np.sqrt(0.5 / np.clip(fall, 0.01, 100))
    return 1.0


@safe_jit
def _log_probs(family: Family, f: Latents, y: Array, task: Positions, offset: Column) -> Column:
    return jax.vmap(family.log_prob)(f + offset[:, None], y, jnp.asarray(task))

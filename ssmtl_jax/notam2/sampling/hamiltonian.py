"""The block for the continuous sites: Hamiltonian Monte Carlo that follows the structure.

An atom that several pairs use has a narrow posterior, and one that none uses has its prior. Fixed
masses would need steps short enough for the narrowest case. So the mass of an atom's scale grows
with its uses, and an unused atom is held still, and then drawn afresh from the prior. This is
valid because the structure does not change within the block.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Bool, Float, Int
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer import HMC
from numpyro.infer.gibbs import GIBBS_SITES_KWARG, latent_sample_sites, prototype_trace
from numpyro.infer.hmc_util import HMCAdaptState, warmup_adapter
from numpyro.infer.util import potential_energy, transform_fn

from ssmtl_jax._core.shapes import Array, Key, Scalar
from ssmtl_jax.notam2.modelling.model import Sites, bartlett_freedom
from ssmtl_jax.notam2.modelling.sticks import draw_together
from ssmtl_jax.notam2.sampling.coordinates import from_coordinates, to_coordinates
from ssmtl_jax.notam2.sampling.structure import atom_uses

Flat = Float[Array, " coordinates"]

_SHAPE_SITES = ("bartlett_diagonal", "bartlett_lower")
_ATOM_SITES = ("log_scales", *_SHAPE_SITES)
_SHORTEST, _LONGEST = 1.0, 2.5
_MAX_LEAPFROGS = 24
_FEW_TASKS = 16
_GOLDEN = (5**0.5 - 1) / 2
_FIRST_STEP = 0.2
_DIVERGENT_ERROR = 1000.0
_TARGET_ACCEPTANCE = 0.85


class HamiltonianState(NamedTuple):
    i: Int[Array, ""]  # the number of sweeps so far
    z: Sites  # on the unconstrained scale
    num_steps: Int[Array, ""]
    accept_prob: Scalar
    diverging: Bool[Array, ""]
    adapt_state: HMCAdaptState  # its "inverse masses" are the variances of `_watched`
    rng_key: Key


class StructuredHMC(HMC):
    """A block of `Gibbs`, with NumPyro's warm-up and a trajectory of its own."""

    def init(
        self,
        rng_key: Key,
        num_warmup: int,
        init_params: Any = None,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> HamiltonianState:
        trace = prototype_trace(self.model, rng_key, model_args, model_kwargs)
        self.transforms = {n: biject_to(trace[n]["fn"].support) for n in latent_sample_sites(trace)}
        self.num_warmup = num_warmup
        # Further out than ±2, float32 may fail to factor the covariance.
        z = {n: t.inv(trace[n]["value"]).clip(-2, 2) for n, t in self.transforms.items()}
        z = {n: jnp.asarray((init_params or {}).get(n, own), own.dtype) for n, own in z.items()}
        watched = _watched(z, z, jnp.zeros(len(z["log_scales"]), int))
        step_size = jnp.array(_FIRST_STEP, watched.dtype)
        first_tuning, _ = warmup_adapter(num_warmup)
        # The adapter would split its key at every sweep, and never use it.
        tuning = first_tuning((watched,), rng_key, step_size)._replace(rng_key=None)
        none = jnp.int32(0)
        return HamiltonianState(none, z, none, 0 * step_size, jnp.array(False), tuning, rng_key)

    def get_constrain_fn(self, *_: Any, **__: Any) -> Callable[[Sites], Sites]:
        return partial(transform_fn, self.transforms)

    def get_diagnostics_str(self, state: HamiltonianState) -> str:
        return f"{state.num_steps} steps of size {state.adapt_state.step_size:.2e}"

    def refresh(self, state: Any, model_args: Any, model_kwargs: Any) -> Any:
        """The state holds no energy or gradient that the other blocks could make stale."""
        return state

    def sample(self, state: HamiltonianState, model_args: Any, model_kwargs: Any) -> Any:
        given, tuning = model_kwargs[GIBBS_SITES_KWARG], state.adapt_state
        # The other blocks' sites add only a constant to the energy.
        model = handlers.block(self.model, hide=list(given))
        settings = model_args[0].settings
        start, unravel = ravel_pytree(to_coordinates(state.z, settings))

        def potential(position: Flat) -> Scalar:
            z, log_jacobian = from_coordinates(unravel(position), settings)
            energy = potential_energy(model, model_args, model_kwargs, z) - log_jacobian
            return energy.astype(start.dtype)

        key, next_key = jax.random.split(state.rng_key)
        momentum, tolerance, fresh_atoms = _draw_noise(key, state.z)
        length = _trajectory_length(state.i, tuning.step_size, model_args[0].num_tasks)
        count = jnp.ceil(length / tuning.step_size).clip(1, _MAX_LEAPFROGS).astype(jnp.int32)
        uses = atom_uses(given)
        strides = length / count * _scales(tuning.inverse_mass_matrix, state.z, uses)
        end, error, slope = _leapfrog(potential, start, momentum, strides, count)
        z, _ = from_coordinates(unravel(jnp.where(error < tolerance, end, start)), settings)
        z |= {n: jnp.where(_is_used(uses, new), z[n], new) for n, new in fresh_atoms.items()}

        accept_prob = jnp.exp(-jnp.maximum(error, 0))
        watched = _watched(unravel(start), unravel(slope), uses)
        _, update = warmup_adapter(self.num_warmup, target_accept_prob=_TARGET_ACCEPTANCE)
        adapt = partial(update, state.i, accept_prob, (watched,))
        tuning = jax.lax.cond(state.i < self.num_warmup, adapt, lambda same: same, tuning)
        diverging = error > _DIVERGENT_ERROR
        return HamiltonianState(state.i + 1, z, count, accept_prob, diverging, tuning, next_key)


def _trajectory_length(sweep: Int[Array, ""], step_size: Scalar, num_tasks: int) -> Scalar:
    """About π/2, a quarter of a period once the masses are tuned.

    The discrete sites mix slowest, and NUTS's long trajectories would help them little. The length
    varies from sweep to sweep, so that it never keeps matching one site's period. It follows the
    same golden-ratio sequence in all chains, so that under `vmap` they hardly wait for each other.
    """
    fraction = ((sweep % 1024).astype(step_size.dtype) * _GOLDEN) % 1
    # With many tasks, the loadings and the tasks' own variance are tightly coupled in the
    # posterior, and need longer trajectories to move.
    stretch = max(num_tasks / _FEW_TASKS, 1) ** 0.25
    reach = jnp.minimum(_MAX_LEAPFROGS * step_size / _LONGEST, stretch)
    return reach * (_SHORTEST + (_LONGEST - _SHORTEST) * fraction)


def _watched(z: Sites, slopes: Sites, uses: Int[Array, " atoms"]) -> Float[Array, " watched"]:
    """What the warm-up finds the variances of: the position, the slope, and a used atom's slope.

    The variance of the energy's slope is its mean curvature. For an atom's scale it is taken for
    one use. Its shape's is taken over the used atoms alone, since the others have only the prior's.
    """

    def typical(slope: Float[Array, "atoms ..."], count: Scalar) -> Array:
        total = jnp.sum(slope * _is_used(uses, slope), axis=0)
        return total / jnp.sqrt(jnp.maximum(count, 1).astype(total.dtype))

    shapes = [typical(slopes[name], jnp.sum(uses > 0)) for name in _SHAPE_SITES if name in z]
    per_use = typical(slopes["log_scales"] - z["log_scales"], uses.sum())
    watched = ravel_pytree((z, slopes, shapes, per_use))[0]
    return jnp.where(jnp.isfinite(watched), watched, 0)


def _scales(
    variances: Float[Array, " watched"],
    like: Sites,
    uses: Int[Array, " atoms"],
) -> Flat:
    """The square root of each coordinate's inverse mass. Zero holds an unused atom still.

    For a Gaussian, the spread and the inverse curvature are equal. With heavy tails or correlations
    the spread is larger, and alone would force short steps, so the two are averaged. An atom's
    scale has no spread of its own to average, as its uses keep changing. It takes half of their
    curvature instead.
    """
    shaped = [name for name in _SHAPE_SITES if name in like]
    layout = like, like, [like[name][0] for name in shaped], like["log_scales"][0]
    spreads, curvatures, of_shapes, per_use = ravel_pytree(layout)[1](variances)
    scales = jax.tree.map(lambda spread, bend: (spread / bend) ** 0.25, spreads, curvatures)
    scales["log_scales"] = jax.lax.rsqrt(1 + per_use * uses / 2)
    for name, curvature in zip(shaped, of_shapes, strict=True):
        scales[name] = jnp.broadcast_to(jax.lax.rsqrt(curvature), like[name].shape)
    scales |= {n: s * _is_used(uses, s) for n, s in scales.items() if n in _ATOM_SITES}
    return ravel_pytree(scales)[0]


def _is_used(uses: Int[Array, " atoms"], site: Float[Array, "atoms ..."]) -> Bool[Array, "..."]:
    """Whether each atom is used, shaped to broadcast against `site`."""
    return jnp.expand_dims(uses > 0, range(1, site.ndim))


def _draw_noise(key: Key, z: Sites) -> tuple[Flat, Scalar, Sites]:
    """A momentum, the largest error in energy to accept, and unconstrained atoms from the prior."""
    position = ravel_pytree(z)[0]
    shapes = {name: z[name].shape for name in _ATOM_SITES if name in z}
    if is_full := "bartlett_diagonal" in z:
        # Each χ² is a sum of squared normals, which compiles far faster than a gamma sampler.
        freedom = bartlett_freedom(z["bartlett_diagonal"].shape[1])
        is_term = np.arange(freedom.max())[:, None, None] < freedom
        shapes["bartlett_diagonal"] = (len(is_term), *shapes["bartlett_diagonal"])
    normal = partial(jax.random.normal, key, dtype=position.dtype)
    momentum, pair, *for_atoms = draw_together(normal, position.shape, (2,), *shapes.values())
    atoms = dict(zip(shapes, for_atoms, strict=True))
    if is_full:
        atoms["bartlett_diagonal"] = jnp.log(jnp.sum(is_term * atoms["bartlett_diagonal"] ** 2, 0))
    # Half the sum of two squared normals is exponential, as -log(uniform) is.
    return momentum, jnp.sum(pair**2) / 2, atoms


def _leapfrog(
    potential: Callable[[Flat], Scalar],
    start: Flat,
    momentum: Flat,
    strides: Flat,
    count: Int[Array, ""],
) -> tuple[Flat, Scalar, Flat]:
    """Where `count` steps end, their error in energy, and the potential's slope at the start.

    The loop visits the start too, so that the gradient is compiled once.
    """

    def visit(index: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        position, velocity, _, at_start = carry
        position += jnp.where(index == 0, 0, strides * velocity)
        energy, slope = jax.value_and_grad(potential)(position)
        velocity -= jnp.where((index == 0) | (index == count), 0.5, 1) * strides * slope
        at_start = jax.tree.map(partial(jnp.where, index == 0), (energy, slope), at_start)
        return position, velocity, energy, at_start

    zero = jnp.zeros((), start.dtype)
    end, velocity, energy, (first_energy, first_slope) = jax.lax.fori_loop(
        jnp.int32(0), count + 1, visit, (start, momentum, zero, (zero, jnp.zeros_like(start)))
    )
    error = energy - first_energy + jnp.sum(velocity**2 - momentum**2) / 2
    return end, jnp.where(jnp.isfinite(error), error, jnp.inf), first_slope

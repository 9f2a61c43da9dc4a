"""The coordinates in which HMC moves, where NumPyro's unconstrained ones have awkward tails.

It would cross the Student's tails of `task_noise` only slowly, so it moves their arcsinh. And the
logarithm of a gamma variable has a wall on one side, whose energy grows exponentially: a step that
suits the other side diverges there. Softplus makes that wall a steady slope. All traceable.
"""

import jax
import jax.numpy as jnp

from ssmtl_jax._core.shapes import Scalar
from ssmtl_jax.notam2.modelling.model import Sites
from ssmtl_jax.notam2.modelling.parameters import Settings


def _gamma_sites(z: Sites, settings: Settings) -> dict[str, tuple[int, float]]:
    """For each, the power and the factor that make it a gamma variable of rate one."""
    known = {"sigma2": (-1, settings.sigma2_prior[1]), "beta": (1, settings.beta_prior[1])}
    return {name: own for name, own in known.items() if name in z}


def to_coordinates(z: Sites, settings: Settings) -> Sites:
    moved = {"task_noise": jnp.arcsinh(z["task_noise"])} if "task_noise" in z else {}
    for name, (power, factor) in _gamma_sites(z, settings).items():
        gamma = factor * jnp.exp(power * z[name])
        moved[name] = gamma + jnp.log(-jnp.expm1(-gamma))
    return z | moved


def from_coordinates(position: Sites, settings: Settings) -> tuple[Sites, Scalar]:
    """The inverse of `to_coordinates`, and its log Jacobian."""
    z, log_jacobian = dict(position), jnp.zeros(())
    if "task_noise" in z:
        z["task_noise"] = jnp.sinh(position["task_noise"])
        log_jacobian += jnp.log(jnp.cosh(position["task_noise"])).sum()
    for name, (power, factor) in _gamma_sites(z, settings).items():
        gamma = jax.nn.softplus(position[name])
        z[name] = power * jnp.log(gamma / factor)
        log_jacobian += jnp.sum(jax.nn.log_sigmoid(position[name]) - jnp.log(gamma))
    return z, log_jacobian

"""One sweep as a NumPyro kernel: Gibbs blocks around Hamiltonian Monte Carlo."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from numpyro.infer import CustomGibbs, Gibbs
from numpyro.infer.gibbs import GIBBS_SITES_KWARG, CustomGibbsState, GibbsState
from numpyro.util import is_prng_key

from ssmtl_jax._core.arrays import full_precision
from ssmtl_jax._core.shapes import Key
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.model import Sites, model
from ssmtl_jax.notam2.sampling.hamiltonian import StructuredHMC
from ssmtl_jax.notam2.sampling.latent import update_latent
from ssmtl_jax.notam2.sampling.structure import update_structure

_STRUCTURE_SITES = ("choices", "kinds", "alpha", "xi")


class DesignGibbs(CustomGibbs):
    """A Gibbs block for `update(key, design, sites)`.

    NumPyro's own does not pass on the model's arguments, so the data would be compiled in.
    """

    def __init__(self, update: Callable[[Key, Design, Sites], Sites]) -> None:
        super().__init__(update)  # type: ignore[arg-type]
        self.update = update

    def sample(self, state: CustomGibbsState, model_args: Any, model_kwargs: Any) -> Any:
        key, next_key = jax.random.split(state.rng_key)
        new = self.update(key, model_args[0], model_kwargs[GIBBS_SITES_KWARG] | state.z)
        return CustomGibbsState(
            {k: new[k].astype(old.dtype) for k, old in state.z.items()}, next_key
        )


class Sweep(Gibbs):
    """`Gibbs` for one chain or a batch of them, with matrix products at full precision.

    NumPyro's HMC leaves the precision to the device, and accelerators round by default.
    """

    @full_precision
    def init(
        self, rng_key: Key, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> GibbsState:
        def one_chain(key: Key, params: Any) -> GibbsState:
            return Gibbs.init(self, key, num_warmup, params, model_args, model_kwargs)

        return (one_chain if is_prng_key(rng_key) else jax.vmap(one_chain))(rng_key, init_params)

    @full_precision
    def sample(self, state: GibbsState, model_args: Any, model_kwargs: Any) -> GibbsState:
        one_chain = partial(super().sample, model_args=model_args, model_kwargs=model_kwargs)
        return (one_chain if is_prng_key(state.rng_key) else jax.vmap(one_chain))(state)


def kernel(design: Design) -> Gibbs:
    """One sweep, for NumPyro's own driver: `MCMC(kernel(design), ...).run(key, design)`.

    With `chain_method="vectorized"` the chains run side by side. The sweep is traceable.
    """
    hmc = StructuredHMC(model)
    blocks: list[Any] = [(DesignGibbs(update_structure), _STRUCTURE_SITES), (hmc, None)]
    latent = [(DesignGibbs(update_latent), ["latent"])] if design.is_binary else []
    return Sweep(latent + blocks)

"""Runs several chains of the sweep on whatever devices there are, and stores their draws."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.gibbs import GibbsState
from tqdm.auto import tqdm

from ssmtl_jax import limits
from ssmtl_jax._core.arrays import thinned
from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.compiling import BRIEF, LEAN, ONE_THREAD, Options, cpu_options
from ssmtl_jax._core.devices import local_devices, with_these_settings
from ssmtl_jax._core.shapes import Array, Key, PyTree
from ssmtl_jax.notam2.modelling import marginal
from ssmtl_jax.notam2.modelling.design import Design
from ssmtl_jax.notam2.modelling.model import Sites, gaussian_values, label_log_likelihoods
from ssmtl_jax.notam2.modelling.parameters import pair_numbers
from ssmtl_jax.notam2.posterior.draws import Draws
from ssmtl_jax.notam2.posterior.label_space import LabelSpaceDraws
from ssmtl_jax.notam2.sampling.kernels import kernel

_MAX_STORED_DRAWS = 2000
_MIN_STORED_DRAWS = 200
_STORED_WEIGHTS = 2**25
_MAX_WIDE_DRAWS = 1000
_WATCHED_WEIGHTS = 64
_WARMUP_CHUNK = 5


def sample(
    key: Key,
    design: Design,
    *,
    num_chains: int = 4,
    num_warmup: int = 250,
    num_samples: int | None = None,
    progress: bool = False,
    devices: Sequence[Any] | None = None,
) -> Draws:
    """Draw from the posterior. Another design of the same shape needs no new compilation.

    The host drives the chains, so this cannot be traced.

    Args:
        key: Seeds the chains, each of which starts at a draw from the prior.
        design: From `prepare`.
        num_chains: They run in threads on a CPU, and under `vmap` on an accelerator.
        num_warmup: Sweeps that tune HMC, and are dropped.
        num_samples: Further sweeps of each chain. Default: 1,000, or 2,500 for classes. They are
            thinned to about 2,000 stored draws in all, or fewer if the weights are many.
        progress: Whether to show a progress bar.
        devices: The chains are sharded over these. Default: all local devices, or the one that
            `jax.default_device` has set.
    """
    num_samples = default_num_samples(design) if num_samples is None else num_samples
    if num_chains < 1 or num_warmup < 0 or num_samples < 8:
        raise ValueError("Sampling needs num_chains >= 1, num_warmup >= 0 and num_samples >= 8.")
    thinning = math.ceil(num_samples / max(_num_stored(design) // num_chains, 8))
    warmup = [min(_WARMUP_CHUNK, left) for left in range(num_warmup, 0, -_WARMUP_CHUNK)]
    schedule = warmup + [thinning] * (num_samples // thinning)

    devices = local_devices() if devices is None else list(devices)
    devices = devices[: max(n for n in range(1, len(devices) + 1) if num_chains % n == 0)]
    in_threads = len(devices) == 1 and devices[0].platform == "cpu"
    with jax.default_device(devices[0]):
        options = LEAN + ONE_THREAD if num_chains > 1 else LEAN
        sharded = () if in_threads else tuple(devices)
        start, advance = _programs(_compilation_key(design), num_warmup, sharded, options)
    keys, stop = jax.random.split(key, num_chains), threading.Event()
    bar = tqdm(total=num_chains * sum(schedule), unit="sweep", disable=not progress)

    def run(state: GibbsState) -> PyTree:
        records = []
        for step, sweeps in enumerate(schedule):
            if stop.is_set():
                return None
            state, record = advance(state, design, sweeps)
            jax.block_until_ready(record)
            if step >= len(warmup):
                records.append(jax.device_get(record))
            bar.update(sweeps * (1 if in_threads else num_chains))
        return jax.tree.map(lambda *r: np.stack(r, axis=0 if in_threads else 1), *records)

    # The factorizations are small, so BLAS's own threads would only compete with the chains.
    blas = one_blas_thread() if num_chains > 1 else contextlib.nullcontext()
    with bar, blas, jax.default_device(devices[0]):
        if not in_threads:
            return _draws(design, run(start(keys, design)))
        with ThreadPoolExecutor(min(num_chains, os.cpu_count() or 1)) as pool:
            # Once traced, the two programs compile side by side.
            shapes = start.eval_shape(keys[0], design)
            states = pool.submit(with_these_settings(lambda: [start(k, design) for k in keys]))
            advance.lower(shapes, design, 0).compile()
            try:
                chains = list(pool.map(with_these_settings(run), states.result()))
            finally:
                stop.set()
    return _draws(design, jax.tree.map(lambda *chain: np.stack(chain), *chains))


def default_num_samples(design: Design) -> int:
    """The sweeps of each chain after the warm-up. Chains for classes mix more slowly."""
    return 2500 if design.is_binary else 1000


def _num_stored(design: Design) -> int:
    """How many draws to keep over all chains: fewer if each is large."""
    size = design.num_tasks * (1 + sum(design.widths))
    if design.settings.atoms == "full":
        size += (len(design.widths) * max(design.widths)) ** 2
    most = _MAX_WIDE_DRAWS if design.is_wide else _MAX_STORED_DRAWS
    stored = int(np.clip(_STORED_WEIGHTS // size, _MIN_STORED_DRAWS, most))
    in_memory = 8 if design.is_wide else stored
    limits.check_memory(12.0 * in_memory * size, "Storing the draws", "Use fewer features.")
    return stored


def _compilation_key(design: Design) -> tuple[Any, ...]:
    """All that the compiled programs depend on: the design's structure, shapes and precision."""
    leaves, structure = jax.tree.flatten(design)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
    return structure, shapes, jax.config.read("jax_enable_x64")


@functools.lru_cache(maxsize=16)
def _programs(
    compilation_key: tuple[Any, ...], num_warmup: int, devices: tuple[Any, ...], options: Options
) -> Any:
    """`start` and `advance`, jitted. With `devices`, they take all chains at once."""
    sweep = kernel(jax.tree.unflatten(*compilation_key[:2]))

    def start(key: Key, design: Design) -> GibbsState:
        state = sweep.init(key, num_warmup, None, (design,), {})
        # Weakly typed leaves would make the second call of `advance` a new compilation.
        return jax.tree.map(lambda a: a.astype(a.dtype) if jax.typeof(a).weak_type else a, state)

    def advance(state: GibbsState, design: Design, count: Array) -> tuple[GibbsState, PyTree]:
        def one_sweep(_: Array, carry: tuple[GibbsState, Array]) -> tuple[GibbsState, Array]:
            state = sweep.sample(carry[0], (design,), {})
            return state, carry[1] + state.block_states[-1].diverging

        state, divergences = jax.lax.fori_loop(0, count, one_sweep, (state, jnp.int32(0)))
        key, next_key = jax.random.split(state.rng_key)
        record = _record(key, design, sweep.get_constrain_fn((design,), {})(state.z))
        return state._replace(rng_key=next_key), record | {"divergences": divergences}

    if not devices:
        return (
            jax.jit(start, compiler_options=cpu_options(BRIEF)),
            jax.jit(advance, compiler_options=cpu_options(options)),
        )
    mesh, chains, replicated = jax.sharding.Mesh(devices, "chains"), jax.P("chains"), jax.P()

    def over_chains(function: Callable[..., PyTree], num_shared: int) -> Callable[..., PyTree]:
        together = jax.vmap(function, (0, *[None] * num_shared))
        specs = (chains, *[replicated] * num_shared)
        return jax.jit(
            jax.shard_map(together, mesh=mesh, in_specs=specs, out_specs=chains, check_vma=False)
        )

    return over_chains(start, 1), over_chains(advance, 2)


def _record(key: Key, design: Design, sites: Sites) -> dict[str, Any]:
    """What is stored of one sweep, including a draw of the weights."""
    params = design.parameters(sites)
    values = gaussian_values(design, params, sites.get("latent"))
    weights = marginal.weight_sampler(design, params)(key, values)
    deviations = jnp.sqrt(jnp.sum(params.loadings**2, axis=1) + params.own_variance)
    if design.is_wide:
        kept = {"values": values, "watched": thinned(weights.ravel(), _WATCHED_WEIGHTS)}
    else:
        kept = {"weights": (design.label_scale * weights).at[:, 0].add(design.label_mean)}
    return kept | {
        "parameters": params,
        "noise_scale": design.label_scale * params.noise_scale,
        "fitted": design.rows.times(weights),
        "task_loadings": params.loadings / deviations[:, None],
        "view_on": params.view_on,
        "view_links": params.view_links,
        "view_correlations": params.view_correlations,
        "hyperparameters": _hyperparameters(sites),
        "atom_choices": sites["choices"][pair_numbers(len(design.widths))],
        "log_likelihood": label_log_likelihoods(design, params, values, weights),
        "last_atom_share": jnp.mean(sites["choices"] == design.settings.truncation - 1),
    }


def _hyperparameters(sites: Sites) -> Sites:
    kept = {name: sites[name] for name in ("alpha", "sigma2", "beta") if name in sites}
    return kept | ({"agreement": jax.nn.sigmoid(sites["agreement"])} if "beta" in sites else {})


def _draws(design: Design, records: dict[str, Any]) -> Draws:
    real = np.flatnonzero(design.is_real)
    records["fitted"] = records["fitted"][..., thinned(real, 500)]
    records["log_likelihood"] = records["log_likelihood"][..., real]
    records["settings"] = design.settings
    records["label_units"] = float(design.label_mean), float(design.label_scale)
    if design.is_wide:
        return LabelSpaceDraws(**records, is_binary=design.is_binary, design=design)
    return Draws(**records, is_binary=design.is_binary)

"""If the labels are simulated afresh after each sweep, the chain must reproduce the prior."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.diagnostics import effective_sample_size

from ssmtl_jax import notam2
from ssmtl_jax.notam2.modelling import marginal
from ssmtl_jax.notam2.modelling.model import latent_scale, site_log_likelihood
from ssmtl_jax.notam2.sampling import structure
from tests.notam2 import oracle

WARMUP = 300


def simulate(key, design, sites):
    """New labels, drawn through the weights, and the probit's variables that go with them."""
    params = design.parameters(sites)
    weight_key, noise_key = jax.random.split(key)
    u = design.rows.times(marginal.prior_weights(weight_key, design, params))
    u += marginal.draw_noise(noise_key, design, params)
    if not design.is_binary:
        return design.is_real * u, {}
    u += design.label_mean
    return design.is_real * jnp.sign(u), {"latent": jnp.abs(u) / latent_scale(design, params)}


def statistics(design, sites):
    params = design.parameters(sites)
    z, k = sites["choices"], params.task_covariance
    found = {
        "on": params.view_on.mean(),
        "linked": jnp.abs(params.view_links).mean(),
        "sign": params.view_links.mean(),
        "tie": z[1] == z[3],
        "atoms used": (z[:, None] == jnp.arange(5)).any(axis=0).sum(),
        "last atom": (z == 4).mean(),
        "task correlation": k[0, 1] / jnp.sqrt(k[0, 0] * k[1, 1]),
        "view correlation": params.view_correlations[0, 1] ** 2,
        "atom scale": sites["log_scales"][z[0]],
        "likelihood": site_log_likelihood(design, sites),
    }
    if params.noise_factors is not None:
        found["task noise"] = jnp.tanh(jnp.log(params.noise_factors[2]) / params.noise_spread)
        found["its square"] = found["task noise"] ** 2
    if design.is_binary:
        found["latent without a view"] = sites["latent"][design.unknown[:, 0].argmax()]
    scalars = {"alpha", "beta", "sigma2", "intercept_scale", "noise_scale", "noise_spread"}
    scalars &= set(sites)
    found |= {name: jnp.log(sites[name]) for name in scalars}
    found |= {name: sites[name] for name in {"agreement"} & set(sites)}
    return {name: value.astype(float) for name, value in found.items()}


def largest_z(design, sweeps, **mistakes):
    """The sampler sees the design with its fields replaced by any `mistakes`."""

    def forward(key, sites):
        labels, latent = simulate(key, design, sites)
        return statistics(dataclasses.replace(design, labels=labels), sites | latent)

    def chain(key):
        kernel = notam2.kernel(design)

        def sweep(state, key):
            sites = kernel.get_constrain_fn((design,), {})(state.z)
            labels, latent = simulate(key, design, sites)
            if latent:
                blocks = (state.block_states[0]._replace(z=latent), *state.block_states[1:])
                state = state._replace(block_states=blocks)
            # HMC takes its gradient again, for the new labels, because the sticks have moved.
            current = dataclasses.replace(design, labels=labels)
            state = kernel.sample(state, (dataclasses.replace(current, **mistakes),), {})
            return state, statistics(current, kernel.get_constrain_fn((design,), {})(state.z))

        state = kernel.init(key, WARMUP, None, (design,), {})
        return jax.lax.scan(sweep, state, jax.random.split(jax.random.key(2), WARMUP + sweeps))[1]

    draws = oracle.prior_draws(design, sweeps * 10 // 3)
    keys = jax.random.split(jax.random.key(1), sweeps * 10 // 3)
    wanted = jax.jit(lambda *both: jax.lax.map(lambda one: forward(*one), both))(keys, draws)
    scores = {}
    for name, values in jax.device_get(jax.jit(chain)(jax.random.key(3))).items():
        values, prior = values[WARMUP:].astype(float), np.asarray(wanted[name], float)
        size = min(np.nan_to_num(effective_sample_size(values[None]), nan=sweeps), sweeps)
        error = np.sqrt(values.var() / size + prior.var() / len(prior))
        scores[name] = abs(values.mean() - prior.mean()) / error
    worst = max(scores, key=scores.get)
    print(f"largest |z|: {scores[worst]:.1f} ({worst})")
    return np.max(list(scores.values()))


def slow(*values):
    return pytest.param(*values, 15_000, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("binary", "form", "atoms", "mode", "sweeps"),
    [
        slow(False, "coefficient", "isotropic", "learned"),
        (True, "row", "isotropic", "learned", 1500),
        slow(False, "coefficient", "full", "learned"),
        slow(False, "row", "full", "graph"),
        slow(False, "coefficient", "isotropic", "literal"),
        slow(True, "coefficient", "full", "learned"),
        slow(True, "row", "isotropic", "learned"),
    ],
)
def test_the_sampler_reproduces_the_prior(binary, form, atoms, mode, sweeps):
    assert largest_z(oracle.tiny(binary, form, atoms=atoms, mode=mode)[0], sweeps) < 4.5


@pytest.mark.slow
def test_it_does_so_under_other_hyperpriors():
    own = {"alpha_prior": (3, 2), "sigma2_prior": (2, 1), "beta_prior": (2, 1)}
    design = oracle.tiny(form="row", atoms="isotropic", spike_probability=0.25, **own).design
    assert largest_z(design, 15_000) < 4.5


@pytest.mark.parametrize(
    ("step", "factor", "sweeps"),
    [
        slow("propose_choices", 2),
        slow("propose_kinds", 0),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, step, factor, sweeps):
    right = getattr(structure, step)

    def wrong(uniforms, log_prior):
        return right(uniforms, factor * log_prior)

    monkeypatch.setattr(structure, step, wrong)
    assert largest_z(oracle.tiny(form="row", atoms="isotropic", mode="graph")[0], sweeps) > 6


@pytest.mark.slow
def test_a_sampler_that_is_sure_of_what_it_filled_in_is_caught():
    design = oracle.tiny(form="row", atoms="isotropic", mode="graph").design
    assert largest_z(design, 15_000, unknown=0 * design.unknown) > 6

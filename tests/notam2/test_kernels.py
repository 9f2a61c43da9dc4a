"""Chains side by side are the chains apart, and cost no more likelihoods than they do."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC

from ssmtl_jax import notam2
from ssmtl_jax.notam2.modelling.model import site_log_likelihood
from ssmtl_jax.notam2.sampling import structure
from tests.notam2 import oracle

DESIGN = oracle.tiny(form="row", atoms="isotropic", mode="graph").design
KEYS = jax.random.split(jax.random.key(0), 4)


def test_a_step_that_is_skipped_would_not_have_changed_the_likelihood():
    draws = oracle.prior_draws(DESIGN, 600)
    fixed = {name: value[0] for name, value in draws.items()}

    def judge(choices, kinds):
        own = structure.Structure(choices, kinds)
        codes = structure._effective_structure(own, 3)
        return codes, site_log_likelihood(DESIGN, fixed | own._asdict())

    seen, values = jax.device_get(jax.jit(jax.vmap(judge))(draws["choices"], draws["kinds"]))
    _, first, group = np.unique(seen, True, True, axis=0)
    assert 50 < len(first) < 400
    assert_allclose(values, values[first][group.ravel()], rtol=1e-6)


@pytest.mark.slow
def test_under_vmap_the_likelihoods_are_those_of_the_busiest_chain(monkeypatch):
    calls = []

    def counted(design, sites):
        jax.debug.callback(lambda _: calls.append(1), sites["choices"])
        return site_log_likelihood(design, sites)

    monkeypatch.setattr(structure, "site_log_likelihood", counted)
    sites = {name: value[0] for name, value in oracle.prior_draws(DESIGN, 1).items()}
    update, counts = jax.jit(lambda key: structure.update_structure(key, DESIGN, sites)), []

    def run(function, key):
        calls.clear()
        found = function(key)["choices"]
        jax.effects_barrier()
        counts.append(len(calls))
        return found

    assert_array_equal([run(update, key) for key in KEYS], run(jax.vmap(update), KEYS))
    *apart, together = counts
    assert max(apart) < 3 * (len(sites["choices"]) + len(sites["kinds"])) / 1.5
    assert together <= len(KEYS) * max(apart)


@pytest.mark.slow
@pytest.mark.parametrize("binary", [False, True])
def test_numpyros_vectorized_chains_are_its_sequential_ones(binary, float64):
    design = oracle.tiny(binary, "row", atoms="isotropic").design

    def run(method):
        options = {"num_warmup": 4, "num_samples": 4, "num_chains": 2, "chain_method": method}
        mcmc = MCMC(notam2.kernel(design), progress_bar=method == "vectorized", **options)
        mcmc.run(KEYS[0], design)
        return mcmc.get_samples(group_by_chain=True)

    together, apart = run("vectorized"), run("sequential")
    assert together["sigma2"].shape == (2, 4)
    assert len(np.unique(together["sigma2"])) > 2
    for name, values in apart.items():
        assert_allclose(together[name], values, rtol=1e-3, err_msg=name)

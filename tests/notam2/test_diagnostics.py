import numpy as np
from scipy import signal

from ssmtl_jax import notam2
from ssmtl_jax.notam2.sampling import diagnostics


def draws(fitted, **changes):
    rng, lead = np.random.default_rng(0), fitted.shape[:2]
    fields = {
        "weights": rng.normal(size=(*lead, 1, 3)),
        "noise_scale": np.ones(lead),
        "fitted": fitted,
        "task_loadings": np.ones((*lead, 1, 1)),
        "view_on": np.ones((*lead, 1), bool),
        "view_links": np.zeros((*lead, 1, 1)),
        "view_correlations": np.ones((*lead, 1, 1)),
        "last_atom_share": np.zeros(lead),
        "divergences": np.zeros(lead, int),
    }
    return notam2.Draws(**fields | changes, is_binary=True)


NOISE = np.random.default_rng(1).normal(size=(4, 2000, 1))


def test_effective_size_of_a_known_chain():
    found = notam2.diagnose(draws(signal.lfilter([1], [1, -0.8], NOISE, axis=1)))
    assert 0.8 < found.effective_size["predictions"] / (8000 * 0.2 / 1.8) < 1.25
    assert found.advice == []


def test_each_fault_gets_its_advice():
    faults = {"divergences": np.eye(4, 2000, dtype=int), "last_atom_share": np.full((4, 2000), 0.2)}
    advice = " ".join(notam2.diagnose(draws(NOISE + np.arange(4)[:, None, None], **faults)).advice)
    for words in ("disagree on predictions", "effective sample size", "4 HMC", "Raise truncation"):
        assert words in advice
    assert "noise" not in advice


def test_the_advice_covers_every_class_and_fits_the_target():
    clean = notam2.diagnose(draws(NOISE))
    diverged = notam2.diagnose(draws(NOISE, divergences=np.eye(4, 2000, dtype=int)))
    apart = notam2.diagnose(draws(NOISE + np.arange(4)[:, None, None]))
    advice = " ".join(diagnostics.combined([clean, diverged, apart, diverged]).advice)
    assert "8 HMC steps" in advice
    assert "disagree on predictions" in advice
    noisy = draws(NOISE, divergences=np.eye(4, 2000, dtype=int), noise_scale=np.exp(NOISE[..., 0]))
    assert "free of noise" in " ".join(notam2.diagnose(noisy).advice)

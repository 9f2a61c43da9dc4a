"""NOTAM²'s sampler: effective samples per second, float32 against float64, and all 139 schools."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS, Gibbs, init_to_sample

import ssmtl_jax as sj
from experiments.bench.measure import Measured, isolated, require
from experiments.notam2 import baselines, cases
from ssmtl_jax import notam2
from ssmtl_jax.datasets import load_school
from ssmtl_jax.estimators import NOTAM2Classifier, NOTAM2Regressor

_SEEDS = 5


def _fit(case: cases.Case, float64: bool, options: dict[str, Any]) -> Callable[[], Any]:
    def work() -> tuple[notam2.Diagnostics, float, np.ndarray]:
        data = case.data
        with jax.enable_x64(float64), warnings.catch_warnings(action="ignore"):
            model = NOTAM2Regressor(data.views, **options).fit(data.X, case.y, data.task)
        error = baselines.error(case, model.predict(data.X, data.task))
        return model.diagnostics_[0], error, model.draws_[0].task_loadings

    return work


def _design(case: cases.Case) -> notam2.Design:
    data = case.data
    tasks = sj.make_tasks(data.X, case.y, data.task, regression=True)
    return notam2.prepare(jax.random.key(0), tasks, notam2.fit_view_scaler(tasks, data.views))


def _plain(case: cases.Case) -> Callable[[], np.ndarray]:
    """The textbook composition: NUTS for the continuous sites, and NumPyro's driver over `vmap`."""
    design = _design(case)

    def work() -> np.ndarray:
        structure = notam2.kernel(design).blocks[0]
        kernel = Gibbs(
            [structure, (NUTS(notam2.model, max_tree_depth=6, init_strategy=init_to_sample), None)]
        )
        mcmc = MCMC(
            kernel,
            num_warmup=250,
            num_samples=500,
            num_chains=4,
            chain_method=jax.vmap,
            progress_bar=False,
        )
        mcmc.run(jax.random.key(0), design)

        def loadings(sites: dict[str, Any]) -> Any:
            params = numpyro.handlers.substitute(notam2.prior, sites)(design)
            return params.loadings / params.task_covariance.diagonal()[:, None] ** 0.5

        return np.asarray(
            jax.jit(jax.vmap(jax.vmap(loadings)))(mcmc.get_samples(group_by_chain=True))
        )

    return work


def _correlation_size(loadings: np.ndarray) -> float:
    """The smallest effective sample size among the task correlations."""
    correlations = loadings @ loadings.swapaxes(-1, -2)
    return float(effective_sample_size(correlations[..., *np.triu_indices(6, 1)]).min())


def _rate(found: Measured) -> float:
    return min(found.answer[0].effective_size.values()) / found.cold


def _describe(found: Measured) -> str:
    diagnostics, error, _ = found.answer
    return (
        f"{found}; worst R-hat {max(diagnostics.r_hat.values()):.3f}, and "
        f"{diagnostics.r_hat['predictions']:.3f} for predictions; smallest effective size "
        f"{_rate(found) * found.cold:.0f}, or {_rate(found):.1f} a second; "
        f"{diagnostics.divergences} divergences; RMSE {error:.4f}"
    )


def planted() -> Iterator[tuple[str, str]]:
    """Effective sizes are noisy, so the default fit is repeated with other seeds."""
    case = cases.planted(0)
    for seed in range(_SEEDS):
        found = isolated(_fit, case, False, {"random_state": seed}, warm=False)
        yield f"Default fit of the planted problem, seed {seed}", _describe(found)
    exact = isolated(_fit, case, True, {}, warm=False)
    require(
        abs(exact.answer[1] - found.answer[1]) < 0.01, f"RMSE in float64 is {exact.answer[1]:.3f}"
    )
    yield "In float64", _describe(exact)


def vectorized() -> Iterator[tuple[str, str]]:
    """NumPyro's driver on four chains of 100 + 100 sweeps, one after another and side by side."""
    case, means = cases.planted(0), []
    for method in ("sequential", "vectorized"):
        found = isolated(_chains, case, method)
        means.append(found.answer)
        yield f"4 chains, {method}", str(found)
    require(np.ptp(means) < 0.03, f"the mean noise is {means}")


def _chains(case: cases.Case, method: str) -> Callable[[], float]:
    design = _design(case)
    sizes = {"num_warmup": 100, "num_samples": 100, "num_chains": 4}
    mcmc = MCMC(notam2.kernel(design), chain_method=method, progress_bar=False, **sizes)

    @jax.jit
    def mean_noise(key: Any) -> Any:
        mcmc.run(key, design)
        return mcmc.get_samples()["noise_scale"].mean()

    return lambda: float(mean_noise(jax.random.key(0)))


def plain_sampler() -> Iterator[tuple[str, str]]:
    case = cases.planted(0)
    ours = isolated(_fit, case, False, {"num_warmup": 250, "num_samples": 500}, warm=False)
    plain = isolated(_plain, case, warm=False)
    means = [np.mean(a @ a.swapaxes(-1, -2), axis=(0, 1)) for a in (ours.answer[2], plain.answer)]
    require(np.abs(means[0] - means[1]).max() < 0.1, "the samplers' task correlations differ")
    for name, found, loadings in (("Our", ours, ours.answer[2]), ("Plain", plain, plain.answer)):
        rate = _correlation_size(loadings) / found.cold
        yield (
            f"{name} sampler, 4 chains of 250 + 500",
            f"{found}; {rate:.1f} effective task correlations a second",
        )


def schools() -> Iterator[tuple[str, str]]:
    data = load_school()
    case = cases.Case(data, data.draw_labeled(20))
    options = {"num_warmup": 200, "num_samples": 300}
    found = isolated(_fit, case, False, options, warm=False)
    ridges = baselines.linear(case, data.views)
    require(found.answer[1] < ridges["per-task"], f"an RMSE of {found.answer[1]:.2f}")
    yield (
        "139 schools, 20 labels each, 4 chains of 200 + 300",
        f"{_describe(found)}; ridge: {ridges['per-task']:.2f} apart, {ridges['pooled']:.2f} pooled",
    )


def default_fit(name: str) -> Callable[[], float]:
    """NOTAM² as it comes, on the first draw of one of its problems."""
    case = cases.CASES[name](0)
    data, estimator = case.data, NOTAM2Classifier if case.is_binary else NOTAM2Regressor

    def work() -> float:
        with warnings.catch_warnings(action="ignore"):
            model: Any = estimator(data.views).fit(data.X, case.y, data.task)
        if case.is_binary:
            return baselines.error(case, model.label_distributions_[:, 1])
        return baselines.error(case, model.predict(data.X, data.task))

    return work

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
from experiments.bench.measure import isolated, require
from experiments.notam2 import baselines, cases
from ssmtl_jax import notam2
from ssmtl_jax.datasets import load_school
from ssmtl_jax.estimators import NOTAM2Regressor


def _fit(case: cases.Case, float64: bool, options: dict[str, Any]) -> Callable[[], Any]:
    def work() -> tuple[notam2.Diagnostics, float, np.ndarray]:
        data = case.data
        with jax.enable_x64(float64), warnings.catch_warnings(action="ignore"):
            model = NOTAM2Regressor(data.views, **options).fit(data.X, case.y, data.task)
        error = baselines.error(case, model.predict(data.X, data.task))
        return model.diagnostics_[0], error, model.draws_[0].task_loadings

    return work


def _plain(case: cases.Case) -> Callable[[], np.ndarray]:
    """The textbook composition: the sticks within NUTS, and NumPyro's driver over `vmap`."""
    data = case.data
    tasks = sj.make_tasks(data.X, case.y, data.task, regression=True)
    design = notam2.prepare(jax.random.key(0), tasks, notam2.fit_view_scaler(tasks, data.views))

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


def planted() -> Iterator[tuple[str, str]]:
    case, errors = cases.planted(0), []
    for float64 in (False, True):
        found = isolated(_fit, case, float64, {}, warm=False)
        diagnostics, error, _ = found.answer
        size = min(diagnostics.effective_size.values())
        errors.append(error)
        yield (
            f"Default fit of the planted problem, float{64 if float64 else 32}",
            f"{found}; worst R-hat {max(diagnostics.r_hat.values()):.3f}; smallest effective size "
            f"{size:.0f}, or {size / found.cold:.1f} a second; {diagnostics.divergences} "
            f"divergences; RMSE {error:.4f}",
        )
    require(np.ptp(errors) < 0.01, f"RMSE in the two precisions is {errors}")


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
    found = isolated(_fit, case, False, {"num_warmup": 200, "num_samples": 300}, warm=False)
    diagnostics, error, _ = found.answer
    r_hat, ridges = diagnostics.r_hat["predictions"], baselines.linear(case, data.views)
    yield (
        "139 schools, 20 labels each, 4 chains of 200 + 300",
        f"{found}; R-hat of predictions {r_hat:.3f}; RMSE {error:.2f}, "
        f"ridge: {ridges['per-task']:.2f} per task, {ridges['pooled']:.2f} pooled",
    )

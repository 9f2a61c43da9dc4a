"""The records of kernels, terms, families and solvers."""

import dataclasses
from typing import Any

from ssmtl_jax._core.shapes import Array
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import families
from ssmtl_jax.adaptive.additive.families import EachOutput, Indicators, Rescaled
from ssmtl_jax.adaptive.additive.prior import temporal
from ssmtl_jax.adaptive.additive.prior.outputs import Outputs
from ssmtl_jax.adaptive.additive.solvers import Inducing, Iterative, components, inducing
from ssmtl_jax.storage.records import Schema, by_attributes, pick

_INNER_PRODUCT_KERNELS = {
    "linear": additive.Linear,
    "matern": additive.Matern,
    "pairs": additive.Pairs,
    "triples": additive.Triples,
    "partly_local": additive.PartlyLocal,
    "min_max": additive.MinMax,
}


def _write_inducing(solver: Inducing) -> dict[str, Any]:
    return {"blocks": solver.blocks} | pick(solver.layout, "block_task shared own")


def _read_inducing(blocks: Array, block_task: Array, shared: Array, own: Array) -> Inducing:
    return Inducing(blocks, inducing.Layout(block_task, shared, own))


def _write_iterative(solver: Iterative) -> dict[str, Any]:
    return pick(solver.layout, "inducing levels widths num_draws")


def _read_iterative(inducing: Array, levels: tuple, widths: tuple, num_draws: int) -> Iterative:
    return Iterative(components.Layout(inducing, levels, widths, num_draws))


SCHEMAS = (
    Schema("config", additive.Config, dataclasses.asdict, additive.Config, version=2),
    by_attributes("term", additive.Term, "kernel columns features shared own alike name"),
    by_attributes("constant", additive.Constant, ""),
    *(
        by_attributes(name, cls, "log_sharpness spread")
        for name, cls in _INNER_PRODUCT_KERNELS.items()
    ),
    *(
        by_attributes(name, temporal.TREND_KERNELS[name], "")
        for name in ("trend", "drift", "bend", "shock")
    ),
    by_attributes("swing", temporal.Swing, "log_length"),
    by_attributes("season", temporal.Season, "log_sharpness changing_log_odds log_memory"),
    by_attributes("outputs", Outputs, "common own_loadings row_loadings scales row_scale"),
    by_attributes("real", additive.Real, "task_noise log_noise skew ends rounding", version=2),
    by_attributes("standardized", families.Standardized, "task_noise log_noise centre spread"),
    by_attributes("measured", families.Measured, "task_noise log_noise centre spread"),
    by_attributes("share", families.Share, "task_noise log_noise centre spread whole margin"),
    by_attributes(
        "positive",
        families.Positive,
        "task_noise log_noise power_log_odds typical spread largest",
        version=2,
    ),
    by_attributes("hurdle", families.Hurdle, "inner log_odds log_steepness"),
    by_attributes("robust", families.Robust, "inner"),
    by_attributes("varying_noise", families.VaryingNoise, "inner log_steepness"),
    by_attributes("censored", families.Censored, "inner"),
    by_attributes("binomial", families.Binomial, "log_concentration"),
    by_attributes("count", additive.Count, "log_shape largest", version=2),
    by_attributes("gaussian", additive.Gaussian, "log_noise"),
    by_attributes("bernoulli", additive.Bernoulli, ""),
    by_attributes("softmax", additive.Softmax, "num_latents"),
    by_attributes("indicators", Indicators, "num_latents log_noise threshold log_softness"),
    by_attributes("ordinal", additive.Ordinal, "log_gaps"),
    by_attributes("each_output", EachOutput, "inner", version=2),
    by_attributes("rescaled", Rescaled, "inner centre scale"),
    by_attributes("exact", additive.Exact, ""),
    Schema("inducing", Inducing, _write_inducing, _read_inducing),
    Schema("iterative", Iterative, _write_iterative, _read_iterative),
)

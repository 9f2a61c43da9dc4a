"""The adaptive model of formats 2 and 3 predicts as it did, until `update` learns it anew.

Its log links were damped and rescaled in predictions alone. It averaged its members' quantiles,
and took a new task's place among the others for known.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import pytree
from ssmtl_jax._core.shapes import Array, Mask, Scalar
from ssmtl_jax.adaptive import AdaptiveModel, Predictor, additive
from ssmtl_jax.adaptive.additive.families import Latents, Positive
from ssmtl_jax.adaptive.additive.sites import Sites
from ssmtl_jax.adaptive.inputs.preparation import row_loadings
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.members.base import Weighted
from ssmtl_jax.adaptive.members.calibration import Calibration
from ssmtl_jax.adaptive.members.predictive import ByCell, Mixture
from ssmtl_jax.adaptive.members.shapes.member import ShapeMember
from ssmtl_jax.adaptive.predictor import Component, Loadings
from ssmtl_jax.storage.records import Schema, adaptive, by_fields


class DampedPositive(Positive):
    """Past `largest` it has the `last_power`, and all that it predicts has the `factor`."""

    factor: Scalar = additive.fixed(default=1.0)
    last_power: Scalar = additive.fixed(default=1.0)

    def warp(self, y: Array) -> Array:
        y = y / self.factor
        ratio = jnp.where(y > self.largest, y / self.largest, 1)
        beyond = (ratio**self.last_power - 1) / self.last_power
        curved = super().warp(jnp.minimum(y, self.largest))
        return curved + beyond * self._last_slope

    def unwarp(self, warped: Array) -> Array:
        end = self._curve(self.largest)
        beyond = jnp.maximum(warped - end, 0) / self._last_slope
        damped = (1 + self.last_power * beyond) ** (1 / self.last_power)
        return self.factor * super().unwarp(jnp.minimum(warped, end)) * damped


class DampedCount(additive.Count):
    """The same for counts."""

    factor: Scalar = additive.fixed(default=1.0)
    last_power: Scalar = additive.fixed(default=1.0)

    def log_rate(self, f: Array) -> Array:
        beyond = jnp.maximum(f - jnp.log(self.largest), 0)
        damped = jnp.log1p(self.last_power * beyond) / self.last_power
        return jnp.log(self.factor) + f - beyond + damped

    def matched_shape(self, mean: Latents, variance: Latents) -> Scalar:
        return 1 / jnp.expm1(variance[0] + jnp.logaddexp(0, -self.log_shape))


class _AveragedQuantiles(Mixture):
    def quantiles(self, levels: Float[Array, " k"]) -> ByCell:
        return self.average(lambda member: member.quantiles(levels))


@pytree
class _ThirdPredictor(Predictor):
    __hash__, __eq__ = object.__hash__, object.__eq__  # type: ignore[assignment]

    def place_tasks(self, means: Float[Array, "tasks features"], counts: Array) -> Array:
        return row_loadings(self.relatedness, means, counts)

    def unplaced(self, component: Component, loadings: Loadings) -> Float[Array, " rows"]:
        return 0 * loadings[:, 0]

    def mixture(self, *arguments: Any, **options: Any) -> Mixture:
        return _AveragedQuantiles(**vars(super().mixture(*arguments, **options)))


class ThirdModel(AdaptiveModel):
    """It does not say which labels are additions, so that any update learns it anew."""

    def predictor_given(self, shown: Mask | bool) -> Predictor:
        return _ThirdPredictor(**vars(super().predictor_given(shown)))


def read_model(fields: dict[str, Any]) -> AdaptiveModel:
    """All members had one likelihood, and the additive ones' weights added up to one."""
    training = TrainingSet(fields["recipe"], fields["prepared"], fields["ledger"])
    if not fields["members"]:
        return AdaptiveModel(training)
    problem, shapes = Problem(training, fields["targets"], fields["solver"]), fields["shapes"]
    rest = 1 - shapes["weight"] if shapes else 1
    members = [_read_process(problem, rest, **own) for own in fields["members"]]
    if shapes:
        strengths = np.r_[shapes["strengths"], 0]  # It had no expert for the nearest mean.
        member = ShapeMember(problem, strengths, shapes["posterior"])
        members.append(Weighted(member, shapes["weight"], Calibration()))
    return ThirdModel(training, tuple(members), fields["candidates"])


def _read_process(
    problem: Problem, share: float, weight: float, sharpness: float, **fields: Any
) -> Weighted:
    """The sites' pulls included the sharpness."""
    process = adaptive.read_process(problem, **fields)
    sites = Sites(process.sites.precision, process.sites.pull / sharpness)
    calibration = Calibration(log_sharpness=float(np.log(sharpness)))
    return Weighted(dataclasses.replace(process, sites=sites), share * weight, calibration)


def _read_stored_again(model: dict[str, Any]) -> ThirdModel:
    plain = adaptive.read_model(**model)
    return ThirdModel(plain.training, plain.members, plain.candidates)


def _write(model: ThirdModel) -> dict[str, Any]:
    return {"model": adaptive.write_model(model)}


SCHEMAS = (
    Schema("old_adaptive_model", ThirdModel, _write, _read_stored_again),
    by_fields("old_positive", DampedPositive),
    by_fields("old_count", DampedCount),
)

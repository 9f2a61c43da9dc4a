"""Fits the mixed model, and gives weighted sums of its predictions."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import exprel

from ssmtl_jax._core.arrays import coarse_bucket
from ssmtl_jax._core.shapes import Array, Column
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.sites import (
    ByLatent,
    Sites,
    first_sites,
    move_with_slope,
    settle_sites,
)
from ssmtl_jax.adaptive.ensemble import AdaptiveModel, locate
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.contrasts import Contrasts, predictions_with_slopes
from ssmtl_jax.explain.calculations.mixed.design import (
    CURVE,
    Background,
    Regressor,
    Seen,
    make_design,
)
from ssmtl_jax.explain.calculations.mixed.equations import (
    NOISE,
    ByComponent,
    Equations,
    Matrix,
    Prior,
    Solution,
)
from ssmtl_jax.explain.calculations.mixed.responses import Response

_SWEEPS, _SWEEPS_FROM_A_FIT, _SWEEPS_AFTER_A_MOVE = 10, 4, 3
_STEPS_IN_A_SWEEP = 2
_REACH = 1.645  # in standard errors: where an interval's skew is measured


class Refit:
    """Attributes:
    solution: At the variances that have the greatest restricted likelihood.
    seen: The labeled rows that it has taken.
    """

    def __init__(
        self,
        model: AdaptiveModel,
        background: Background,
        response: Response,
        asked: Sequence[Regressor] = (),
        varying: Sequence[Regressor] = (),
        start: "Refit | None" = None,
    ) -> None:
        """`start` is a fit of the same response, from whose sites this one needs fewer sweeps."""
        self.model, self.background, self.response = model, background, response
        labeled, self.family = response.labeled, response.targets.family
        if self.family.num_latents > 1:
            raise ValueError("This needs a family with one latent value, or labels of one part.")
        used = np.flatnonzero(labeled.labeled & (labeled.weights_or_ones > 0))
        seen = background.labeled.take(used)
        self.design, self.kept = make_design(background, seen, asked, varying)
        self.seen, labeled = seen.take(self.kept), labeled.subset(used[self.kept])
        self.weights = labeled.weights_or_ones
        self.labels = self._labels(labeled)
        self._fit(start if start and np.array_equal(start.kept, self.kept) else None)

    def _labels(self, labeled: Tasks) -> additive.Labels:
        targets, dtype = self.response.targets, self.model.training.encoding.dtype
        offset = targets.offset(np.log(labeled.exposure_or_ones), 0 * labeled.index)
        columns = targets.encode(labeled)[:, 0], labeled.weights_or_ones, offset
        return additive.Labels(self.seen.rows, *(own.astype(dtype) for own in columns))

    def _fit(self, start: "Refit | None") -> None:
        """Other families than the Gaussian alternate between their sites and the variances."""
        family, labels, matrix = self.family, self.labels, self.design.matrix(self.seen)
        prior = self.design.prior(self.seen, float(family.unit), family.is_gaussian)
        logs, sites, sweeps = prior.typical, first_sites(family, labels), _SWEEPS
        if start is not None and not family.is_gaussian:
            family, sites, sweeps = start.family, start.sites, _SWEEPS_FROM_A_FIT
            logs = np.r_[start.solution.logs[:CURVE], logs[CURVE:]]

        def marginals(sites: Sites) -> tuple[ByLatent, ByLatent]:
            nonlocal logs, prior
            equations = self._equations(matrix, sites, prior)
            found = equations.maximized(logs, prior.is_learnt, _STEPS_IN_A_SWEEP)
            logs, prior = found.logs, prior.given(found.mean)
            return self._marginals(found)

        if not family.is_gaussian:
            config = self.model.training.config
            self.family, sites = settle_sites(marginals, family, labels, sites, sweeps, config)
        self.sites: Sites = sites
        equations = self._equations(matrix, sites, prior)
        self.solution: Solution = equations.maximized(logs, prior.is_learnt)

    def moved(self, start: Solution, logs: ByComponent, is_free: Array) -> Solution:
        """At these nearby log variances, once the sites and the free ones have followed."""
        equations, dtype = start.equations, self.labels.y.dtype
        for _ in range(0 if self.family.is_gaussian else _SWEEPS_AFTER_A_MOVE):
            found = equations.maximized(logs, is_free, 1)
            parts = equations.precision, equations.precision * equations.z
            given = self.labels, Sites(*np.array(parts, dtype)[:, None]), *self._marginals(found)
            sites = move_with_slope(self.family, *given, self.model.training.config.site_rate)[0]
            equations, logs = self._equations(equations.matrix, sites, equations.prior), found.logs
        return equations.maximized(logs, is_free, _STEPS_IN_A_SWEEP)

    def _equations(self, matrix: Matrix, sites: Sites, prior: Prior) -> Equations:
        precision, pull = (np.asarray(own[0], float) for own in (sites.precision, sites.pull))
        return Equations(matrix, pull / precision, precision, self.weights.sum(), prior)

    def _marginals(self, solution: Solution) -> tuple[ByLatent, ByLatent]:
        moments = solution.equations.matrix.times(solution.mean), solution.label_variances
        mean, variance = np.array(moments, self.labels.y.dtype)[:, None]
        return mean, variance

    def contrast(
        self,
        tasks: Tasks,
        weights: Float[Array, "sums rows"],
        is_own: Bool[Array, "#rows #groupings"] | bool = False,
        on_link: bool = False,
    ) -> Contrasts:
        """`weights` times the rows' mean predictions over the population of each grouping.

        Where `is_own` says so, a row keeps its own level of a grouping instead.
        """
        seen, solution = self.background.see(locate(self.model, tasks)), self.solution
        matrix = self.design.matrix(seen, is_own)
        spread = self._spread_between_groups(seen, is_own)
        predict = functools.partial(self.predictions, seen.tasks, spread=spread, on_link=on_link)
        values, slopes = predict(latent := matrix.times(solution.mean))
        sums = solution.solve(matrix.transposed_times((weights * slopes).T))
        parts = solution.equations.prior.summed(sums**2 / solution.variances[:, None])
        pulls = (solution.precision[:, None] * solution.equations.matrix.times(sums)) ** 2
        squares, own_share = self._squared_noise()
        parts[NOISE] = squares @ pulls
        variance = parts.sum(axis=0)
        # Satterthwaite's degrees of freedom, from the doubt about the variances, or about the few
        # residuals that a rare level has.
        doubt = np.maximum(
            np.sum(parts * (solution.spread(solution.equations.prior.is_learnt) @ parts), axis=0),
            2 * (own_share * squares) ** 2 @ pulls**2,
        )
        freedom, skew = np.maximum(2 * variance**2 / (doubt + 1e-300), 1), 0 * variance
        if not (on_link or self.family.is_gaussian):
            # A flat link's slope hides a way to move, so the latent sum's own is tried too.
            ways = np.array([self._moves(matrix, own) for own in (weights * slopes, weights)])
            changes = [
                [own @ (predict(latent + move)[0] - values) for move in np.r_[moves, -moves]]
                for own, moves in zip(weights, ways.swapaxes(0, 1), strict=True)
            ]
            variance, skew = _skewed(variance, np.min(changes, axis=1), np.max(changes, axis=1))
        return Contrasts(values, weights @ values, variance, freedom, skew)

    def _moves(self, matrix: Matrix, sums: Float[Array, "sums rows"]) -> Float[Array, "sums rows"]:
        """The likeliest change of the rows' latent values that raises each sum by `_REACH`."""
        moves = matrix.times(self.solution.solve(matrix.transposed_times(sums.T))).T
        return _REACH * moves / np.sqrt(np.sum(sums * moves, axis=1).clip(1e-30))[:, None]

    def _squared_noise(self) -> tuple[Column, Column]:
        """What to expect of each label, and the share of that which its own residual gives.

        Going by the residuals, it holds where noise is uneven. The fit takes up a share of the
        noise, the leverage, and of a level's only label all. For that the common noise stands in.
        """
        solution, repeats = self.solution, self.weights.clip(1)
        common = 1 / solution.precision
        if not self.family.is_gaussian:
            return common, 0 * common
        leverage = (solution.label_variances / common / repeats).clip(max=1)
        return solution.residuals**2 / repeats + leverage * common, (1 - leverage) / repeats**0.5

    def predictions(
        self, tasks: Tasks, latent: Column, spread: Column, on_link: bool
    ) -> tuple[Column, Column]:
        """And their slopes in the `latent` values, which vary by `spread` between the groups."""
        response, count = self.response, tasks.num_rows
        if on_link and response.on_link == "latent":
            return latent, np.ones(count)
        padded = np.resize(np.arange(count), coarse_bucket(count))
        targets = dataclasses.replace(response.targets, family=self.family)
        moments = latent[None, padded], (spread * (not on_link))[None, padded] + 1e-8
        task = np.minimum(tasks.index, self.model.labeled.num_tasks)[padded]
        cells = np.log(tasks.exposure_or_ones)[padded], task, 0 * padded
        dtype = self.model.training.encoding.dtype
        values, slopes = predictions_with_slopes(
            targets, *moments, *cells, response.position, dtype
        )
        values, slopes = values[:count], slopes[:count, 0]
        if on_link and response.on_link == "log":
            return np.log(values.clip(1e-30)), slopes / values.clip(1e-30)
        return values, slopes

    def _spread_between_groups(self, seen: Seen, is_own: Array | bool) -> Column:
        groupings = 1 + len(seen.rows.groups) + seen.rows.codes.shape[1]
        is_own = np.broadcast_to(is_own, (seen.tasks.num_rows, groupings))
        has_groups = [len(effect.levels) > 1 for effect in self.design.effects]
        variances = np.exp(self.solution.logs[CURVE + 1 :]) * has_groups
        return sum(
            variance * np.sum(effect.values(seen.tasks) ** 2, axis=1) * ~is_own[:, effect.grouping]
            for variance, effect in zip(variances, self.design.effects, strict=True)
        )


def _skewed(variance: Column, below: Column, above: Column) -> tuple[Column, Column]:
    """The variance and skew of `Estimates` that change so at `_REACH` to each side.

    A link flattens near a probability or a rate of zero, so its slope there promises too much.
    """
    is_rising = (below < 0) & (above > 0)
    skew = np.log(np.divide(above, -below, out=np.ones_like(above), where=is_rising)) / _REACH
    return np.where(is_rising, (above / _REACH / exprel(skew * _REACH)) ** 2, variance), skew

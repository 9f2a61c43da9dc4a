"""From the held-out outputs of trees: their latent values, their doubt and their noise."""

import dataclasses

import jax
import numpy as np

from ssmtl_jax._core.arrays import coarse_bucket
from ssmtl_jax._core.shapes import Column, Positions
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive.sites import ByLatent
from ssmtl_jax.adaptive.inputs.problem import Problem
from ssmtl_jax.adaptive.members.calibration import fit_calibration
from ssmtl_jax.adaptive.members.folds import Folds
from ssmtl_jax.adaptive.members.predictive import Predictive, expectation
from ssmtl_jax.adaptive.members.trees.forest import Outputs
from ssmtl_jax.adaptive.members.trees.growers import Grower, Sample
from ssmtl_jax.adaptive.members.trees.levels import LevelMeans
from ssmtl_jax.adaptive.members.trees.posterior import Doubt, Link

_GRID = np.linspace(-8, 8, 256)  # of latent values, in the family's unit


@dataclasses.dataclass(frozen=True)
class Trial:
    """One grower's `outputs` for the labels `Folds.numbers`, which it has not seen."""

    problem: Problem
    grower: Grower
    sample: Sample
    folds: Folds
    outputs: Outputs

    def link(self, family: additive.Family, doubt: Doubt | None) -> Link:
        """At the typical variance of the `doubt`."""
        problem, latents = self.problem, family.unit * _GRID
        if family.num_latents > 1:
            # A softmax ignores a shift, so any class may have the odds exp(f).
            outputs = self.grower.link(np.exp(latents), "poisson")
        else:
            task, mean = np.meshgrid(
                np.arange(problem.training.labeled.num_tasks + 1), latents, indexing="ij"
            )
            typical = 0.0 if doubt is None else np.median(self._variances(doubt))
            moments = mean.reshape(1, -1), np.full((1, mean.size), typical)
            means = label_means(problem, family, *moments, task.ravel()).reshape(task.shape)
            outputs = np.maximum.accumulate(self.grower.link(means, self.sample.loss), axis=1)
        dtype = self.sample.x.dtype
        return Link(latents.astype(dtype), np.atleast_2d(outputs).astype(dtype))

    def latents(self, link: Link, doubt: Doubt | None) -> tuple[ByLatent, ByLatent]:
        task = self.problem.training.labeled.index[self.folds.numbers]
        mean = link(self.outputs, task).astype(self.sample.x.dtype)
        variance = 0.0 if doubt is None else self._variances(doubt)
        return mean, np.full_like(mean, variance)

    def doubt(self, family: additive.Family, levels: tuple[LevelMeans, ...]) -> tuple[float, Doubt]:
        """The share of the labels' variance that is left in the errors, and the doubt for that."""
        is_asked, problem = self.folds.is_asked, self.problem
        asked = self.folds.numbers[is_asked]
        mean, variance = (own[:, is_asked] for own in self.latents(self.link(family, None), None))
        means = label_means(problem, family, mean, variance, problem.training.labeled.index[asked])
        y, weights = self.sample.y[asked], self.sample.weights[asked]
        spread = y.var(axis=0).mean() or 1
        error = np.average((y - means) ** 2, 0, weights).mean() / spread
        # The slope of the latent values in the means, between a tenth and nine tenths of them.
        ends = np.quantile(mean, [0.1, 0.9], axis=1), np.quantile(means, [0.1, 0.9], axis=0)
        slope = np.ptp(ends[0], axis=0).sum() / (np.ptp(ends[1], axis=0).sum() or np.inf)
        error = float(np.clip(error, 1e-4, 1))
        return error, linear_doubt(
            problem, self.sample, levels, error, slope * np.sqrt(spread) + 1e-3
        )

    def with_own_noise(self, family: additive.Family, doubt: Doubt) -> additive.Family:
        if self.problem.targets.has_classes:
            return family
        labels = self.problem.labels(self.folds.numbers, None)
        labels = dataclasses.replace(labels, weight=labels.weight * self.folds.is_asked)
        held_out = self.latents(self.link(family, doubt), doubt)
        found = fit_calibration(family, labels, held_out, has_classes=False, may_narrow=True)[0]
        return family.noisier(found.log_spread)

    def _variances(self, doubt: Doubt) -> Column:
        return doubt.variances(self.problem.training.rows[self.folds.numbers])


def linear_doubt(
    problem: Problem, sample: Sample, levels: tuple[LevelMeans, ...], error: float, scale: float
) -> Doubt:
    """Beforehand, any one feature may explain all of the labels' variance."""
    scores, dtype = problem.training.rows.features["scores"], sample.x.dtype
    x, weights = np.c_[np.ones(len(scores)), scores], sample.weights / sample.weights.max()
    precision = (x.T * weights) @ x / error + np.eye(x.shape[1])
    root = np.linalg.inv(np.linalg.cholesky(precision)).T
    doubt = Doubt(levels, root, np.float64(scale))
    return jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, doubt)


def label_means(
    problem: Problem, family: additive.Family, mean: ByLatent, variance: ByLatent, task: Positions
) -> Outputs:
    """Of labels with these latent moments, as a `Sample` has them."""
    targets, count = dataclasses.replace(problem.targets, family=family), len(task)
    padded, dtype = (
        np.resize(np.arange(count), coarse_bucket(count)),
        problem.training.encoding.dtype,
    )
    moments = mean[:, padded].astype(dtype), variance[:, padded].astype(dtype)
    classes = np.arange(targets.ranks.shape[1])
    cells = Predictive(targets, *moments, np.zeros(len(padded)), task[padded], 0 * padded)
    found = cells.summarize(expectation, classes[None])[:count].astype(float)
    return found @ classes[:, None] if len(classes) and len(mean) == 1 else found

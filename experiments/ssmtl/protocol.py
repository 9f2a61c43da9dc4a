"""The paper's protocol: twelve variants on shared draws of labels, scored by AUC."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from tqdm.auto import tqdm

import ssmtl_jax as sj
from experiments import devices, records
from ssmtl_jax.datasets import Dataset

PRIORS = {"independent": sj.Independent(), "pooled": sj.Pooled(), "soft_dp": sj.SoftDP()}


class Variant(NamedTuple):
    basis: str
    prior: str
    semi_supervised: bool
    reading: str = "paper"
    """Or "wide_kernel", "other_centres" or "shuffled": one choice made another way."""

    def __str__(self) -> str:
        sharing = {"independent": "single-task", "pooled": "pooled", "soft_dp": "soft DP"}
        basis = "RBF" if self.basis == "rbf" else "linear"
        return f"{basis}, {sharing[self.prior]}, {'semi-' * self.semi_supervised}supervised"


TWELVE = [Variant(*v) for v in itertools.product(("linear", "rbf"), PRIORS, (False, True))]
PROPOSED = Variant("rbf", "soft_dp", True)
READINGS = [
    *(variant._replace(reading="wide_kernel") for variant in TWELVE if variant.basis == "rbf"),
    PROPOSED._replace(reading="other_centres"),
    PROPOSED._replace(reading="shuffled"),
]


@dataclasses.dataclass(frozen=True)
class Settings:
    seed: int = 0
    kernel_width: Any = 5.0
    centres: Any = "fisher"


@dataclasses.dataclass(frozen=True)
class Results:
    table: pd.DataFrame  # a row for each variant, label count and trial
    sharing: dict[int, np.ndarray]  # for each label count, PROPOSED's (trials, tasks, tasks)

    def auc(self, variant: Variant, labels: int) -> np.ndarray:
        """(trials,), in the order of the draws."""
        matches = (self.table[list(Variant._fields)] == list(variant)).all(axis=1)
        return self.table.auc[matches & (self.table.labels == labels)].to_numpy()

    def curve(self, variant: Variant) -> np.ndarray:
        """(label counts, trials)."""
        return np.stack([self.auc(variant, labels) for labels in self.sharing])


class Reordered(NamedTuple):
    """A prior that takes the tasks in another order. `fit` accepts any such pytree."""

    prior: sj.SoftDP
    order: Any

    def log_density(self, weights: jax.Array) -> jax.Array:
        return self.prior.log_density(weights[self.order])

    def coupling(self, weights: jax.Array) -> jax.Array:
        back = jnp.argsort(self.order)
        return self.prior.coupling(weights[self.order])[back][:, back]


_fit_batch = jax.jit(jax.vmap(sj.fit))


class Problem:
    """What unlabeled rows give, built once for all trials."""

    def __init__(self, data: Dataset, settings: Settings) -> None:
        self.data, self.seed = data, settings.seed
        self.tasks = sj.make_tasks(data.X, data.y, data.task)
        x = sj.fit_scaler(self.tasks.features)(self.tasks.features)
        self.walk = sj.random_walk(self.tasks, x)
        self._walk_on = functools.cache(lambda device: _place(self.walk, device))

        rbf = functools.partial(sj.rbf_basis, jax.random.key(settings.seed), self.tasks, x)
        basis = rbf(width=settings.kernel_width, centres=settings.centres)
        other: Any = "kmeans" if settings.centres == "fisher" else "fisher"
        self.rbf = {
            "paper": basis(x),
            # "Width five" may be σ in exp(-d² / 2σ²), which makes the divisor 50.
            "wide_kernel": rbf(width=2 * basis.width**2, centres=settings.centres)(x),
            "other_centres": rbf(width=basis.width, centres=other)(x),
        }
        if x.shape[1] > x.shape[0]:
            self.linear = sj.gram_basis(x, np.ravel(x.mean(axis=0)))(x)
        else:
            self.linear = sj.linear_basis(x.toarray() - x.mean(axis=0) if sparse.issparse(x) else x)

    def run(
        self, variants: Sequence[Variant], labels: int, trials: Sequence[int], device: Any
    ) -> list[dict[str, Any]]:
        """For each trial, the variants' rows of the table and PROPOSED's sharing matrix."""
        masks = [self.data.draw_labeled(labels, [self.seed, labels, trial]) for trial in trials]
        # Few sizes mean few compilations. The size must not depend on the run's other counts.
        room = 64 if labels <= 64 else 192 * -(-labels // 192)

        @functools.cache
        def setup(basis: str, reading: str, semi_supervised: bool) -> tuple[Any, Any, list[Any]]:
            rbf = self.rbf.get(reading, self.rbf["paper"])
            features = self.linear if basis == "linear" else rbf
            walk = self._walk_on(device) if semi_supervised else None
            build = functools.partial(sj.pnbc, self.tasks, features, walk, max_labels=room)
            return features, walk, [build(labeled=mask) for mask in masks]

        outcomes: list[dict[str, Any]] = [{"rows": []} for _ in trials]
        for variant in variants:
            features, walk, likelihoods = setup(variant.basis, variant.reading, variant[2])
            fits = _fit_all(likelihoods, [self._prior(variant, trial) for trial in trials])
            for outcome, trial, mask, fit in zip(outcomes, trials, masks, fits, strict=True):
                scores = sj.predict(fit.params, features, self.tasks.index, walk)
                row = variant._asdict() | {"labels": labels, "trial": trial}
                outcome["rows"].append(row | self.score(scores, mask, bool(fit.converged)))
                if variant == PROPOSED:
                    outcome["sharing"] = np.asarray(sj.sharing_matrix(fit.params)).tolist()
        return outcomes

    def score(self, scores: Any, mask: np.ndarray, converged: bool) -> dict[str, Any]:
        tasks = self.tasks
        aucs = np.asarray(sj.task_auc(scores, self.data.y, tasks.index, tasks.num_tasks, ~mask))
        if np.isnan(aucs).all():
            raise ValueError("No task has both classes left to score. Ask for fewer labels.")
        skipped = int(np.isnan(aucs).sum())
        return {"auc": float(np.nanmean(aucs)), "skipped": skipped, "converged": converged}

    def _prior(self, variant: Variant, trial: int) -> Any:
        if variant.reading != "shuffled":
            return PRIORS[variant.prior]
        order = np.random.default_rng([self.seed, trial]).permutation(self.tasks.num_tasks)
        return Reordered(sj.SoftDP(), order)


def run(
    data: Dataset,
    label_counts: Sequence[int],
    trials: int,
    out: Path,
    settings: Settings,
    variants: Sequence[Variant] = TWELVE,
    readings: Sequence[Variant] = (),
) -> Results:
    """Run `variants` at every label count, and `readings` at the first and last, resumably."""
    if trials < 1:
        raise ValueError(f"The number of trials must be at least 1, not {trials}.")
    for labels in label_counts:
        data.draw_labeled(labels)
    identity = dataclasses.asdict(settings) | {"data": records.digest(data)}
    identity |= {"variants": variants, "readings": readings}
    store = records.Checkpoints(out, identity, __file__)
    plans = {"variants": variants, "readings": readings}
    pieces = [("variants", labels) for labels in label_counts]
    pieces += [("readings", n) for n in sorted({min(label_counts), max(label_counts)}) if readings]

    jobs = []
    for plan, labels in pieces:
        missing = [trial for trial in range(trials) if not store.has(f"{plan}-{labels}-{trial}")]
        size = devices.batch_size()
        jobs += [(plan, labels, missing[i : i + size]) for i in range(0, len(missing), size)]
    total = len(pieces) * trials
    done = total - sum(len(job[2]) for job in jobs)
    with tqdm(total=total, initial=done, unit="draw", desc="paper's variants") as bar:
        if jobs:
            problem = Problem(data, settings)

        def work(job: tuple[str, int, list[int]], device: Any) -> None:
            plan, labels, batch = job
            outcomes = problem.run(plans[plan], labels, batch, device)
            for trial, outcome in zip(batch, outcomes, strict=True):
                store.write(f"{plan}-{labels}-{trial}", outcome)

        # Going through the label counts in turns lets threads compile different shapes at once.
        for job in devices.run_on_devices(work, sorted(jobs, key=lambda j: (j[2][0], j[1] % 3))):
            bar.update(len(job[2]))

    read = {p: [store.read(f"{p[0]}-{p[1]}-{trial}") for trial in range(trials)] for p in pieces}
    table = pd.DataFrame([row for piece in read.values() for one in piece for row in one["rows"]])
    sharing = {n: np.array([one["sharing"] for one in read["variants", n]]) for n in label_counts}
    return Results(table, sharing)


def _place(walk: sj.Walk, device: Any) -> sj.Walk:
    return jax.tree.map(
        lambda a: jax.device_put(a, device) if isinstance(a, jax.Array) else a, walk
    )


def _fit_all(likelihoods: list[sj.Likelihood], priors: list[Any]) -> list[sj.FitResult]:
    shapes = {tuple(jnp.shape(leaf) for leaf in jax.tree.leaves(one)) for one in likelihoods}
    if len(likelihoods) == 1 or len(shapes) > 1:
        return list(map(sj.fit, likelihoods, priors))
    pairs = zip(likelihoods, priors, strict=True)
    fits = jax.device_get(_fit_batch(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *pairs)))
    return [jax.tree.map(lambda leaf, i=i: leaf[i], fits) for i in range(len(likelihoods))]

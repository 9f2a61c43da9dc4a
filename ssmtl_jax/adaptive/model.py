"""The fitted average of candidates, and its predictions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from ssmtl_jax._core.arrays import row_blocks
from ssmtl_jax._core.shapes import (
    Matrix,
)
from ssmtl_jax.adaptive.candidates import Candidate, moderated, posterior
from ssmtl_jax.adaptive.features import FeatureMaps
from ssmtl_jax.adaptive.gaussian import LinearPrior, Logits
from ssmtl_jax.adaptive.sharing import Sharing
from ssmtl_jax.data.identity import NONE, has_repeats, value_keys
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.ledger import Ledger
from ssmtl_jax.data.multiclass import class_probabilities, one_versus_rest
from ssmtl_jax.data.targets import recode
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.rows import TaskMeans, task_means


@dataclasses.dataclass(frozen=True)
class AdaptiveModel:
    """What `fit` returns.

    Attributes:
        labeled: The labeled rows, with all task ids and classes.
        candidates: Every `Candidate` that was compared, the heaviest first.
        sharpness: What the averaged log odds are multiplied by, found by leaving labels out.

    The other fields are not public.
    """

    labeled: Tasks
    maps: FeatureMaps
    sharing: Sharing
    candidates: tuple[Candidate, ...] = ()
    sharpness: float = 1.0
    occurrences: np.ndarray | None = None
    saw_equal_rows: bool = False

    @property
    def ledger(self) -> Ledger:
        if self.occurrences is not None:
            return Ledger(self.labeled, self.occurrences, self.saw_equal_rows)
        # Format 1 kept no record of equal rows, but its graph has one node for each distinct row.
        had_equal = self.sharing.means.counts.max() > len(self.maps.manifold.nodes)
        had_equal = had_equal or has_repeats(*value_keys(self.labeled))
        return Ledger(self.labeled, np.full(self.labeled.num_rows, NONE), bool(had_equal))

    @property
    def problems(self) -> np.ndarray:
        """(problems, labels), one class against the rest."""
        assert self.labeled.classes is not None
        return one_versus_rest(self.labeled.labels, len(self.labeled.classes))

    @property
    def offsets(self) -> np.ndarray:
        """(problems,), the smoothed log odds of each base rate."""
        positives, total = self.problems.sum(axis=1), self.labeled.num_rows
        return np.log((positives + 0.5) / (total - positives + 0.5))

    @property
    def task_correlations(self) -> np.ndarray:
        """(tasks, tasks), the prior correlation of the tasks' weights, averaged over candidates."""
        parts = [np.sqrt(c.weight) * self.prior(c).loadings for c in self.candidates]
        correlations = np.hstack(parts) @ np.hstack(parts).T
        np.fill_diagonal(correlations, 1)
        return correlations

    def prior(self, candidate: Candidate, new: TaskMeans | None = None) -> LinearPrior:
        loadings = self.sharing.loadings(candidate.sharing, candidate.strength, new)
        return LinearPrior(loadings, candidate.scale)


class Prediction(NamedTuple):
    """Probabilities, and the logits behind them: one problem for two classes, else one for each.

    Attributes:
        probabilities: (rows, classes).
        logit_mean: (rows, problems).
        logit_deviation: (rows, problems), from the weights and from the choice of candidate.
    """

    probabilities: np.ndarray
    logit_mean: np.ndarray
    logit_deviation: np.ndarray


def predict(model: AdaptiveModel, tasks: Tasks) -> Prediction:
    """Predict the rows of `tasks`. One that was not in the fit is placed by its rows here.

    On the host.
    """
    if not model.candidates:
        raise ValueError("This model has had no labels yet. Give it some with adaptive.update.")
    index, new = locate(model, tasks)
    averaged = [candidate for candidate in model.candidates if candidate.weight > 0]
    totals = np.zeros((3, tasks.num_rows, len(model.offsets)))
    weights = np.array([candidate.weight for candidate in averaged])
    # One problem at a time, so that the posteriors in memory do not grow with the classes.
    for problem, offset in enumerate(model.offsets):
        evaluate = logit_posteriors(model, averaged, problem, new)
        for rows in row_blocks(tasks.num_rows, _row_entries(model, averaged)):
            found = evaluate(tasks.features[rows], index[rows])
            mean = offset + np.stack([one.mean for one in found])
            variance = np.stack([one.variance for one in found])
            totals[:, rows, problem] = weights @ np.stack(
                [moderated(mean, variance), mean, mean**2 + variance]
            )
    log_odds, mean, square = totals
    offsets = model.offsets
    return Prediction(
        class_probabilities(offsets + model.sharpness * (log_odds - offsets)),
        offsets + model.sharpness * (mean - offsets),
        model.sharpness * np.sqrt(np.maximum(square - mean**2, 0)),
    )


def locate(model: AdaptiveModel, tasks: Tasks) -> tuple[np.ndarray, TaskMeans | None]:
    """Each row's position (rows,) among the model's tasks and then new ones, and their means."""
    fitted, width = model.labeled, tasks.features.shape[1]
    if width != fitted.features.shape[1]:
        raise ValueError(f"X has {width} features, but the fit had {fitted.features.shape[1]}.")
    if fitted.feature_names and tasks.feature_names not in (None, fitted.feature_names):
        raise ValueError(f"X has the columns {tasks.feature_names}, not {fitted.feature_names}.")
    ids, index = locate_ids(fitted.ids, tasks.ids)
    index = index[tasks.index]
    new = dataclasses.replace(tasks, index=index, ids=ids).beyond(fitted.num_tasks)
    return index, None if new is None else embed_tasks(model.maps, new)


def class_positions(model: AdaptiveModel, tasks: Tasks) -> np.ndarray:
    """The labels of `tasks` (rows,), as positions among the model's classes."""
    if tasks.classes is None or model.labeled.classes is None:
        raise ValueError("The adaptive model needs classes, not real-valued targets.")
    return recode(tasks.labels, tasks.classes, model.labeled.classes)


def embed_tasks(maps: FeatureMaps, tasks: Tasks) -> TaskMeans:
    # The key only thins large tasks, and is fixed so that predictions repeat.
    key = jax.random.key(0)
    return task_means(key, tasks, lambda rows: maps(tasks.features[rows], ["rbf"])["rbf"])


def logit_posteriors(
    model: AdaptiveModel, candidates: Sequence[Candidate], problem: int, new: TaskMeans | None
) -> Callable[[Matrix, np.ndarray], list[Logits]]:
    """A function from a table and its task positions to each candidate's `Logits`."""
    families = {candidate.features for candidate in candidates}

    labeled = model.maps.rows(model.labeled.features, model.labeled.index, families)
    sites = model.problems[problem], model.offsets[problem]
    gaussians = [
        posterior(c, model.prior(c, new), labeled[c.features], *sites, c.logits[problem])
        for c in candidates
    ]

    def evaluate(x: Matrix, task: np.ndarray) -> list[Logits]:
        rows = model.maps.rows(x, task, families)
        return [g.at(rows[c.features]) for g, c in zip(gaussians, candidates, strict=True)]

    return evaluate


def _row_entries(model: AdaptiveModel, candidates: Sequence[Candidate]) -> int:
    """About how many numbers a row takes up while it is predicted."""
    return 512 + sum(model.labeled.num_rows // 4 if c.in_label_space else 16 for c in candidates)

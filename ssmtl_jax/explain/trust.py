"""How far to trust a model, from its own labels."""

import dataclasses
import html
import textwrap
from typing import Any

import numpy as np
from scipy import stats

from ssmtl_jax._core.arrays import group_rows
from ssmtl_jax._core.calls import public_call
from ssmtl_jax._core.shapes import Column
from ssmtl_jax._display.table import Table, as_html
from ssmtl_jax.adaptive import AdaptiveModel
from ssmtl_jax.adaptive.additive.prior.covariance import OWN, SHARED
from ssmtl_jax.data.settings import read_tails
from ssmtl_jax.explain import doubts
from ssmtl_jax.explain.calculations.leaving_out import LEVELS, LeftOut, cross_fit, leave_out
from ssmtl_jax.explain.calculations.selection import find_selection
from ssmtl_jax.explain.calculations.skill import Scorer
from ssmtl_jax.explain.subject import trained_model

_FORWARD = "The table is a panel to forecast, so its last times were predicted from earlier ones."
_CHOSEN = "The labels are no random sample, so each counts for as many rows as are like it."
_FEWEST_LABELS = 10
_SHOWN_ROWS = 5
# Two labels each help to predict the other, so their losses are not independent. That can double
# the variance of a mean loss.
_DEPENDENCE = 2


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """Print it, or show it in a notebook. Each attribute but the first is a `Table`.

    Attributes:
        summary: The findings, in sentences.
        scores: The expected skill on the table's rows: of this `model`, and of each alternative.
            `lead`, with `lead_low` and `lead_high`, is how far this model is ahead of that one.
        by_task: The expected skill in each task, the worst first. Each is against the constant's
            loss in the whole table, so that they can be compared.
        calibration: How often a class occurs, by its `stated` probability. For numbers, how often
            an interval holds the label, by its level.
        suspects: The twentieth of the labels that the others explain worst, the worst first.
        unfamiliar_tasks: Those without labels, or with over a fifth of their rows unfamiliar.
        unfamiliar_rows: Rows of `X` that lie far from all labeled ones, the furthest first.
    """

    summary: tuple[str, ...]
    scores: Table
    by_task: Table
    calibration: Table
    suspects: Table
    unfamiliar_tasks: Table
    unfamiliar_rows: Table

    def __repr__(self) -> str:
        sentences = "\n".join(textwrap.fill(sentence, 88) for sentence in self.summary)
        return "\n\n".join([sentences, *map(repr, self._heads())])

    def _repr_html_(self) -> str:
        items = "".join(f"<li>{html.escape(sentence)}</li>" for sentence in self.summary)
        return as_html(f"<ul>{items}</ul>") + "".join(own._repr_html_() for own in self._heads())

    def _heads(self) -> list[Table]:
        found = [self.scores, self.calibration]
        for table in (self.by_task, self.suspects, self.unfamiliar_tasks, self.unfamiliar_rows):
            if table.num_rows:
                found.append(table.take(slice(_SHOWN_ROWS)))
            if table.num_rows > _SHOWN_ROWS:
                found[-1].title += f" ({_SHOWN_ROWS} of {table.num_rows:,})"
        return found


@public_call
def report(
    model: Any, X: Any = None, task: Any = None, *, level: float = 0.9, compare: bool = True
) -> Report:
    """Check a fitted adaptive estimator against its own labels, each predicted from the others.

    In a panel to forecast, only earlier labels predict later ones.

    Args:
        X: The table of the fit, or any other rows. With it, suspects get their positions in it,
            and its unfamiliar rows are found.
        level: That of the intervals.
        compare: Whether to also score fits without sharing, and with all tasks pooled.

    Example:
        >>> from ssmtl_jax.estimators import AdaptiveMTLRegressor
        >>> X = np.random.default_rng(0).normal(size=(60, 3))
        >>> y = np.where(np.arange(60) == 7, 4, X[:, 0] + X[:, 1] / 3)
        >>> model = AdaptiveMTLRegressor().fit(X, y)
        >>> int(report(model, X).suspects["row"][0])
        7
    """
    fitted, z = trained_model(model), stats.norm.ppf(read_tails(level)[1])
    if fitted.training.num_labels < _FEWEST_LABELS:
        raise ValueError(f"A report needs {_FEWEST_LABELS} labels. Ask suggest which to add.")
    rows = None if X is None else model._read_query(X, task, y=None, row_ids=None)
    is_forward = fitted.training.is_forecast
    scorer, found = Scorer(fitted.problem, is_forward), leave_out(fitted, is_forward)
    if selection := find_selection(fitted, rows):
        scorer = dataclasses.replace(scorer, factors=np.exp(selection.log_odds))
    relations: dict[str, int | None] = {"this model": None}
    if compare and np.count_nonzero(fitted.labeled.sizes) > 1:
        relations |= {"no sharing": OWN, "pooling": SHARED}
    rivals = {
        name: scorer.losses(cross_fit(fitted, only, is_forward)) for name, only in relations.items()
    }
    flattered = scorer.losses(found.expected)
    losses = scorer.corrected(flattered, rivals["this model"])
    scores = _scores(scorer, losses, flattered, rivals, z, are_chosen=bool(selection))
    calibration, unfamiliar = _calibration(scorer, found, z), doubts.unfamiliar(fitted, rows)
    return Report(
        _summary(fitted, scores, calibration, *unfamiliar, level)
        + (_FORWARD,) * is_forward
        + (_CHOSEN,) * bool(selection),
        scores,
        _by_task(scorer, losses, z),
        calibration,
        doubts.suspects(Scorer(fitted.problem), leave_out(fitted) if is_forward else found, rows),
        *unfamiliar,
    )


def _skill(ratio: Any, relative_error: Any, z: float) -> dict[str, Any]:
    """A loss is positive and skewed, so its interval is even on the log scale."""
    factor = np.exp(z * relative_error)
    return {"estimate": 1 - ratio, "low": 1 - ratio * factor, "high": 1 - ratio / factor}


def _scores(
    scorer: Scorer,
    losses: Column,
    flattered: Column,
    rivals: dict[str, Column],
    z: float,
    are_chosen: bool,
) -> Table:
    """`flattered` is `losses` before their correction for tuning.

    `rivals` holds each model's cross-fitted losses, which give the gaps between them.
    """
    baseline, count = scorer.losses(None), np.count_nonzero(scorer.weights)
    gaps = [own - rivals["this model"] for own in rivals.values()]
    ratio, error = np.transpose([scorer.ratio(losses + gap, baseline) for gap in gaps])
    # The rows without labels are a sample too, taken as no smaller than that of the labels.
    others = max(
        scorer.training.prepared.num_rows * scorer.training.labeled.num_outputs - count, count
    )
    # The correction for tuning is a rule of thumb, which may be wrong by half.
    correction = scorer.ratio(losses, baseline)[0] - scorer.ratio(flattered, baseline)[0]
    error = np.hypot(error * np.sqrt(_DEPENDENCE + count / others), correction / 2)
    columns = {"model": list(rivals)} | _skill(ratio, error / np.maximum(ratio, 1e-12), z)
    if are_chosen:
        # A label is chosen where the others say least, so leaving it out understates the skill.
        # That may cancel the flattery of tuning, so the high end goes without its correction.
        least = np.maximum(ratio - max(correction, 0), 0)
        columns["high"] = _skill(least, error / np.maximum(ratio, 1e-12), z)["high"]
    if len(rivals) > 1:
        lead, error = np.transpose([scorer.ratio(gap, baseline) for gap in gaps])
        lead[0], error = np.nan, error * np.sqrt(_DEPENDENCE)
        columns |= {"lead": lead, "lead_low": lead - z * error, "lead_high": lead + z * error}
    title = "Expected skill" + ", and this model's lead" * (len(rivals) > 1)
    return Table(columns, title, "0 is a constant's, and 1 is perfect")


def _by_task(scorer: Scorer, losses: Column, z: float) -> Table:
    ids = scorer.training.labeled.ids
    counts, totals, squares = (
        np.bincount(scorer.task, scorer.weights**power, len(ids)) for power in (0, 1, 2)
    )
    kept = np.flatnonzero(totals > 0)
    means = np.bincount(scorer.task, scorer.weights * losses, len(ids))[kept] / totals[kept]
    # A few labels cannot tell their own spread, so all tasks' is used.
    spread = (
        np.sqrt(_DEPENDENCE)
        * losses[scorer.weights > 0].std()
        / (losses[scorer.weights > 0].mean() or 1)
    )
    columns = {"task": ids[kept], "labels": counts[kept].astype(int)}
    columns |= _skill(means, spread * np.sqrt(squares[kept]) / totals[kept], z)
    return Table(columns, "Expected skill by task, the worst first").take(np.argsort(-means))


def _calibration(scorer: Scorer, found: LeftOut, z: float) -> Table:
    is_used = scorer.weights > 0
    if found.quantiles.size:
        bins = list(scorer.are_held(found.quantiles)[is_used].T)
        stated = 1 - 2 * LEVELS[: len(bins)][::-1]
        title = "Calibration: how often intervals hold the label"
    else:
        classes = slice(1 if found.expected.shape[1] == 2 else 0, None)
        chances, truth = (own[is_used, classes].ravel() for own in (found.expected, scorer.truth))
        # Narrower at the ends, where a rare class has all its probabilities.
        groups = group_rows(np.digitize(chances, [0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97]))
        bins, title = [truth[own] for _, own in groups], "Calibration: how often a class occurs"
        stated = np.array([chances[own].mean() for _, own in groups])
    hits, counts = np.array([own.sum() for own in bins]), np.array([*map(len, bins)])
    low, high = stats.beta(hits + 0.5, counts - hits + 0.5).ppf(stats.norm.cdf([[-z], [z]]))
    observed = hits / counts
    columns = {"stated": stated, "cases": counts, "observed": observed}
    columns |= {"low": np.minimum(low, observed), "high": np.maximum(high, observed)}
    return Table(columns, title, chart="calibration")


def _summary(
    model: AdaptiveModel, scores: Table, calibration: Table, tasks: Table, rows: Table, level: float
) -> tuple[str, ...]:
    skill, low, high = (scores[name][0] for name in ("estimate", "low", "high"))
    found = [
        f"From {model.training.num_labels:,} labels, the expected skill is {skill:z.2f} "
        f"({level:.0%} interval {low:z.2f} to {high:z.2f}). A constant scores 0, and a perfect "
        "model 1."
    ]
    if low <= 0:
        found.append("The model is not clearly better than a constant.")
    if scores.num_rows > 1:
        leads, are_clear = scores["lead"], scores["lead_low"] > 0
        found.append(
            f"Sharing helps: it is {leads[1]:.2f} ahead of fitting each task alone."
            if are_clear[1]
            else "Sharing does not clearly help: each task alone does about as well, or better."
        )
        found.append(
            f"The tasks differ: the model is {leads[2]:.2f} ahead of pooling them."
            if are_clear[2]
            else "Pooling all tasks does about as well: so far, the labels show little difference "
            "between them."
        )
    gap = np.average(
        np.abs(calibration["observed"] - calibration["stated"]), 0, calibration["cases"]
    )
    found.append(
        f"Stated probabilities lie {100 * gap:.1f} points from the observed shares, on average."
        if model.problem.targets.has_classes
        else f"Intervals' coverage lies {100 * gap:.1f} points from their level, on average."
    )
    counts = {"task": tasks.num_rows, "row": rows.num_rows}
    if odd := [f"{count:,} {name}{'s' * (count > 1)}" for name, count in counts.items() if count]:
        found.append(f"These figures say little of {' and '.join(odd)} with no label like them.")
    return tuple(found)

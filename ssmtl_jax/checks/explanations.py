"""Checks that each explanation is possible, and finds what was planted."""

import numpy as np

from ssmtl_jax import explain
from ssmtl_jax.checks.cases import SITES
from ssmtl_jax.checks.trial import Trial, check, require, require_close, require_rising

explains = check("predictor")  # which the adaptive estimators have


def require_intervals(table: explain.Table, least: float = -np.inf, most: float = np.inf) -> None:
    ends = table["low"], table["estimate"], table["high"]
    require_rising(f"low ≤ estimate ≤ high in {table.title!r}", least, *ends, most)
    require(table["low"] < table["high"], f"the intervals in {table.title!r} have a width")


def require_changes(trial: Trial, table: explain.Table) -> None:
    widest = trial.bounds[1] - trial.bounds[0]
    require_intervals(table, -widest, widest)


@explains
def importances_rank_the_planted_column(trial: Trial) -> None:
    found = explain.importances(trial.model, 2, **trial.subject)
    require_intervals(found, 0, trial.bounds[1] - trial.bounds[0])
    require(found["column"][0] == "dose" and found["low"][0] > 0, "the dose matters most")


@explains
def an_effect_rises_with_its_column(trial: Trial) -> None:
    found = explain.effect(
        trial.model, trial.X, "dose", by_task=["beech", "cedar"], **trial.subject
    )
    require_changes(trial, found)
    curves = found["estimate"].reshape(2, -1)
    require((curves[:, 0] < 0) & (curves[:, -1] > 0), "the dose's effect rises in each task")


@explains
def a_slope_has_the_planted_sign(trial: Trial) -> None:
    found = explain.slopes(trial.model, trial.X, "dose", **trial.subject)
    require_intervals(found)
    require(found["low"] > 0, "the dose's slope is clearly above zero")
    found = explain.slopes(trial.model, trial.X, "dose", by="colour", scale="link", **trial.subject)
    require_intervals(found)
    require(found["estimate"][:2] > 0, "it is above zero in each colour, on the link's scale")


@explains
def a_contrast_has_the_planted_sign(trial: Trial) -> None:
    X = trial.X[trial.later]
    found = explain.contrasts(trial.model, X, "colour", reference="blue", **trial.subject)
    require_changes(trial, found)
    require(found["estimate"] > 0, "red lies above blue")
    red, blue = (trial.estimate(trial.model, X.assign(colour=own)) for own in ("red", "blue"))
    require(np.mean(red - blue) > 0, "so do its predictions")


@explains
def variances_find_the_sites(trial: Trial) -> None:
    found = explain.variances(trial.model, **trial.subject)
    require_intervals(found, 0)
    require_close(found["share"].sum(), 1, 1e-6, "the shares add up to one")
    require(
        found["component"][[0, -1]] == ["site", "residual"], "the sites and the noise are named"
    )
    require(found["low"][0] > 0, "the sites clearly differ")


@explains
def offsets_put_the_tasks_in_order(trial: Trial) -> None:
    found = explain.task_offsets(trial.model, **trial.subject)
    require_changes(trial, found)
    offsets = dict(zip(found["task"], found["estimate"], strict=True))
    require(offsets["ash"] > 0 > offsets["elm"], "the highest and the lowest site are found")


@check()
def tasks_with_one_rule_are_related(trial: Trial) -> None:
    found = explain.related_tasks(trial.model, "beech")
    require(found.num_rows == len(SITES) - 1, "each other task is listed")
    require_rising("no task is opposed", 0, found["estimate"], 1)


@explains
def a_breakdown_adds_up_to_the_prediction(trial: Trial) -> None:
    row = trial.X.dose[trial.later].idxmax()
    found = explain.breakdown(trial.model, trial.X.loc[[row]], count=2, **trial.subject)
    total, parts = found["estimate"].sum(), found.take(found["part"] != "its known outputs")
    require_close(total, trial.estimates[row], 0.01 * trial.spread, "the parts add up")
    require_intervals(parts.take([0]), *trial.bounds)
    require_changes(trial, parts.take(slice(1, None)))
    require(found["estimate"][found["part"] == "dose"].sum() > 0, "a high dose adds to it")


@explains
def group_means_agree_with_predictions(trial: Trial) -> None:
    X = trial.X[trial.later]
    found = explain.group_means(trial.model, X, count=200, **trial.subject)
    require_intervals(found, *trial.bounds)
    wanted = X.assign(mean=trial.estimates[trial.later]).groupby("site")["mean"].mean()
    margin = 0.15 * (found["high"] - found["low"])
    require_close(found["estimate"], wanted.to_numpy(), margin, "they average the predictions")
    with_labels = explain.group_means(trial.model, trial.X, trial.y, count=200, **trial.subject)
    require_intervals(with_labels, *trial.bounds)
    require_rising(
        "ranks lie in their intervals",
        1,
        *(with_labels[f"rank{end}"] for end in ("_low", "", "_high")),
        len(SITES),
    )
    require(with_labels.difference("ash", "elm")["estimate"] > 0, "the highest site is ahead")


@explains
def the_report_finds_skill(trial: Trial) -> None:
    report = explain.report(trial.model, trial.X, compare=False)
    require_intervals(report.scores, most=1)
    require_intervals(report.by_task, most=1)
    require(report.scores["estimate"] > 0, "the model beats a constant")
    ends = (report.calibration[name] for name in ("low", "observed", "high"))
    require_rising("calibration is in shares", 0, *ends, 1)
    require("nan" not in repr(report).split(), "it prints no NaN")

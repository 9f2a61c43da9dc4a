"""Checks of what an estimator predicts."""

import numpy as np
from scipy import stats

from ssmtl_jax.checks.trial import Trial, check, require, require_close, require_rising

_DRAWS = 400


@check()
def predictions_are_possible(trial: Trial) -> None:
    require_rising(
        "predictions lie within their bounds", trial.bounds[0], trial.estimates, trial.bounds[1]
    )


@check("predict_proba")
def probabilities_add_up_and_name_the_class(trial: Trial) -> None:
    model = trial.model
    chances = trial.first_output(model.predict_proba(trial.X))
    require_rising("probabilities lie between 0 and 1", 0, chances, 1)
    require_close(chances.sum(axis=1), 1, 1e-5, "probabilities add up to one")
    classes = model.classes_[0] if trial.outputs else model.classes_
    picked = trial.first_output(model.predict(trial.X))
    require(picked == classes[chances.argmax(axis=1)], "predict gives the likeliest class")


@check()
def predictions_follow_the_signal(trial: Trial) -> None:
    later = trial.later
    agreement = stats.spearmanr(trial.estimates[later], trial.signal[later]).statistic
    require(agreement > 0.7, f"unlabeled rows are ranked as the signal is ({agreement:.2f})")
    score = trial.model.score(trial.X[later], trial.complete[later])
    require(0 < score <= 1, f"their score is above zero ({score:.2f})")


@check()
def a_row_is_predicted_alike_in_any_company(trial: Trial) -> None:
    for rows in (np.array([150]), np.arange(len(trial.X))[:135:-1]):
        found = trial.estimate(trial.model, trial.X.iloc[rows])
        require_close(found, trial.estimates[rows], 0.01 * trial.spread, "other rows do not matter")


@check("predict_interval")
def intervals_are_nested_about_the_estimate(trial: Trial) -> None:
    narrow, wide = (_interval(trial, level) for level in (0.5, 0.99))
    low, high = trial.bounds
    require_rising("a 99% interval holds the 50% one", low, wide[0], *narrow, wide[1], high)
    # A row that is almost surely zero has a mean above its whole interval.
    kept = wide[0] < wide[1]
    require(kept.mean() > 0.5, "most intervals have a width")
    require_rising("it holds the estimate", wide[0, kept], trial.estimates[kept], wide[1, kept])


@check("predict_interval")
def intervals_hold_new_values(trial: Trial) -> None:
    low, high = _interval(trial, 0.9)[:, trial.later]
    if trial.has_classes:
        # They are for a probability, so the class's share must lie between their means.
        share = np.mean(trial.values[trial.later] == trial.subject["of_class"])
        require(low.mean() - 0.1 < share < high.mean() + 0.1, "they hold the class's share")
        require(np.mean(high - low) > 0.01, "they have a width")
        return
    held = np.mean((low <= trial.values[trial.later]) & (trial.values[trial.later] <= high))
    require(held > 0.75, f"90% intervals hold most of the new values ({held:.0%})")


@check("predict_quantiles")
def quantiles_rise_and_give_the_interval(trial: Trial) -> None:
    found = trial.first_output(trial.model.predict_quantiles(trial.X, quantiles=[0.05, 0.95])).T
    require_rising("quantiles rise", trial.bounds[0], *found, trial.bounds[1])
    require_close(found, _interval(trial, 0.9), 1e-3 * trial.spread, "they end the interval")


@check("predict_draws")
def draws_agree_with_predictions(trial: Trial) -> None:
    draws = _draws(trial)
    if trial.has_classes:
        draws = draws == trial.subject["of_class"]
    require_rising("draws are possible", trial.bounds[0], draws, trial.bounds[1])
    margin = 5 * draws.std(axis=1) / np.sqrt(_DRAWS) + 0.15 * trial.spread
    require_close(draws.mean(axis=1), trial.estimates, margin, "draws average to the prediction")


@check("predict_survival")
def draws_agree_with_quantiles_and_survival(trial: Trial) -> None:
    draws, (low, high) = _draws(trial), _interval(trial, 0.8)[..., None]
    # A value such as zero may hold many quantiles.
    slack = 1e-4 * trial.spread
    inside = np.mean((low + slack < draws) & (draws < high - slack))
    up_to_ends = np.mean((low - slack <= draws) & (draws <= high + slack))
    require(
        inside < 0.85 and up_to_ends > 0.75, f"80% intervals hold 80% of draws ({up_to_ends:.0%})"
    )
    times = np.quantile(draws, [0.35, 0.8]) + slack
    above = trial.first_output(trial.model.predict_survival(trial.X, times=times))
    require_rising("survival falls", 0, above[:, 1], above[:, 0], 1)
    require_close(above, np.mean(draws[..., None] > times, axis=1), 0.15, "it is the draws'")


@check("predict_interval")
def a_new_task_is_predicted_like_the_others(trial: Trial) -> None:
    found = trial.estimate(trial.model, trial.X.assign(site="yew"))
    require_rising("its predictions are possible", trial.bounds[0], found, trial.bounds[1])
    require(stats.spearmanr(found, trial.estimates).statistic > 0.5, "it follows the shared rule")


@check()
def fitted_attributes_are_finite(trial: Trial) -> None:
    model = trial.model
    require_rising("sharing lies between -1 and 1", -1, model.sharing_, 1)
    require_close(model.sharing_.diagonal(), 1, 1e-4, "a task shares all with itself")
    for name in ("feature_importances_", "view_weights_"):
        if (shares := getattr(model, name, None)) is not None:
            require_rising(f"{name} are shares", 0, shares, 1)
            require_close(shares.sum(), 1, 1e-4, f"{name} add up to one")
    for name in ("output_correlations_", "view_correlations_", "view_inclusion_", "view_links_"):
        require_rising(f"{name} lie between -1 and 1", -1, getattr(model, name, 0), 1)
    scales = list(getattr(model, "grouping_scales_", {}).values())
    require_rising("grouping scales are not negative", 0, scales, np.inf)
    if candidates := getattr(model, "candidates_", None):
        require_close(sum(own["weight"] for own in candidates), 1, 1e-5, "weights add up to one")


def _interval(trial: Trial, level: float) -> np.ndarray:
    """(2, rows), for the estimates."""
    ends = trial.first_output(trial.model.predict_interval(trial.X, level=level))
    return (ends[:, -1] if ends.ndim == 3 else ends).T


def _draws(trial: Trial) -> np.ndarray:
    return trial.first_output(trial.model.predict_draws(trial.X, count=_DRAWS))

"""Simple forecasts. Each gives (tasks, horizon)."""

import itertools
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from experiments.suites.panels.cases import Panel


def naive(panel: Panel) -> np.ndarray:
    """The last value, or the last season's."""
    length = panel.spec.season or 1
    return panel.past[:, np.arange(panel.spec.horizon) % length - length]


def drift(panel: Panel) -> np.ndarray:
    slopes = np.diff(panel.past).mean(axis=1, keepdims=True)
    return panel.past[:, -1:] + slopes * np.arange(1, panel.spec.horizon + 1)


def ets(panel: Panel) -> np.ndarray:
    """Exponential smoothing for each task, with the trend and season that the AICc picks."""
    from statsmodels.tsa.holtwinters import ExponentialSmoothing

    season, forecasts = panel.spec.season, []
    seasonals = [None, *["add"] * bool(season), *["mul"] * bool(season and panel.past.min() > 0)]
    trends = [(None, False), ("add", False), ("add", True)]
    with warnings.catch_warnings(action="ignore"):
        for past in panel.past:
            fits = [
                ExponentialSmoothing(
                    past,
                    trend=trend,
                    damped_trend=is_damped,
                    seasonal=seasonal,
                    seasonal_periods=season or None,
                ).fit(use_brute=False)
                for (trend, is_damped), seasonal in itertools.product(trends, seasonals)
            ]
            # With a short series the correction is infinite for any trend, so the AIC stands in.
            best = min(fits, key=lambda fit: fit.aicc if len(past) >= 20 else fit.aic)
            forecasts.append(best.forecast(panel.spec.horizon))
    return np.array(forecasts)


def mixed(panel: Panel) -> np.ndarray:
    """Random intercepts and slopes, with the other columns and an indicator for each phase."""
    from statsmodels.regression.mixed_linear_model import MixedLM

    spec, (count, length) = panel.spec, panel.y.shape
    task, point = np.divmod(np.arange(count * length), length)
    line = np.c_[np.ones(len(task)), point / spec.history]
    others = panel.X[spec.columns.split()].assign(phase=(point % (spec.season or 1)).astype(str))
    others = pd.get_dummies(others, drop_first=True).to_numpy(float)
    x = np.c_[line, (others - others.mean(axis=0)) / others.std(axis=0)]
    # Series of unlike sizes share a season only once each is in its own units.
    unit = panel.past.std(axis=1, keepdims=True) if spec.season else panel.past.std()
    centre, known = panel.past.mean(axis=1, keepdims=True) * bool(spec.season), point < spec.history
    with warnings.catch_warnings(action="ignore"):
        model = MixedLM(
            ((panel.y - centre) / unit).ravel()[known], x[known], task[known], line[known]
        )
        fit = model.fit(method=["powell"])
    # statsmodels gives no random effects where their covariance is singular.
    past, between = line[: spec.history], np.asarray(fit.cov_re)
    left = (model.endog - x[known] @ fit.fe_params).reshape(count, -1)
    own = left @ np.linalg.solve(
        past @ between @ past.T + fit.scale * np.eye(len(past)), past @ between
    )
    found = x @ fit.fe_params + np.sum(line * own[task], axis=1)
    return centre + unit * found.reshape(count, length)[:, spec.history :]


PEERS: dict[str, Callable[[Panel], np.ndarray]] = {
    "naive": naive,
    "drift": drift,
    "ETS": ets,
    "mixed": mixed,
}

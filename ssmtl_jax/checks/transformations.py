"""Checks of the predictor under a user's own JAX transformations, with no option of ours."""

import jax
import jax.numpy as jnp
import numpy as np

from ssmtl_jax.checks.trial import Trial, check, require, require_close, require_rising

users_jit = jax.jit


@check("predictor")
def the_predictor_is_predict_under_jit(trial: Trial) -> None:
    """XLA fuses differently at each size, and long tables go in blocks."""
    predictor, (x, position) = trial.model.predictor(), trial.model.encode(trial.X)
    for size in (1, 400, 4200) if trial.case.shapes else (400,):
        rows = np.arange(size) % len(x)
        found = trial.of_subject(users_jit(predictor)(x[rows], position[rows]))
        require_close(found, trial.estimates[rows], 0.01 * trial.spread, f"so on {size} rows")


@check("predictor")
def the_predictor_has_predicts_slopes_under_vmap_and_grad(trial: Trial) -> None:
    X, step = trial.X[-16:], 0.01
    predictor, dose = trial.model.predictor(), list(trial.model.column_kinds_).index("dose")

    def one_row(x: jax.Array, position: jax.Array) -> jax.Array:
        return trial.of_subject(predictor(x[None], position))[0]

    values, slopes = users_jit(jax.vmap(jax.value_and_grad(one_row)))(*trial.model.encode(X))
    require_close(values, trial.estimates[-16:], 0.01 * trial.spread, "vmap gives the same")
    require(np.isfinite(slopes), "the gradient is finite")
    up, down = (trial.estimate(trial.model, X.assign(dose=X.dose + own)) for own in (step, -step))
    # The features have kinks, and one may lie within a row's step.
    gap = np.median(np.abs(slopes[:, dose] - (up - down) / (2 * step)))
    require_close(gap, 0, 0.05 * trial.spread, "the gradient is that of finite differences")


@check("predictor")
def the_predictors_draws_average_to_it(trial: Trial) -> None:
    rows, count = slice(-16, None), 200
    draws = trial.model.predictor().sample(
        jax.random.key(0), *trial.model.encode(trial.X[rows]), count
    )
    draws = np.asarray(trial.of_subject(jax.tree.map(jnp.asarray, draws)))
    require_rising("they are possible", trial.bounds[0], draws, trial.bounds[1])
    require(draws.std(axis=0) > 0, "they vary")
    margin = 5 * draws.std(axis=0) / np.sqrt(count) + 0.15 * trial.spread
    require_close(draws.mean(axis=0), trial.estimates[rows], margin, "their mean is the prediction")

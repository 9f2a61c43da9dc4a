"""Checks that stored, updated and larger models agree with a plain one, and of `suggest`."""

import copy
import pickle
import tempfile
from pathlib import Path

import numpy as np
from sklearn.base import clone

from ssmtl_jax import storage
from ssmtl_jax.adaptive.additive import Config, Family
from ssmtl_jax.checks.cases import NUM_LABELED
from ssmtl_jax.checks.trial import Trial, check, require, require_close, require_rising


@check()
def a_stored_model_predicts_the_same(trial: Trial) -> None:
    copies = [pickle.loads(pickle.dumps(trial.model))]
    # A file holds no code, so it cannot hold a user's family.
    if not any(isinstance(own, Family) for own in trial.model.get_params().values()):
        with tempfile.TemporaryDirectory() as folder:
            storage.save(trial.model, Path(folder, "model"))
            copies.append(storage.load(Path(folder, "model")))
    for model in copies:
        found = trial.estimate(model, trial.X)
        require_close(found, trial.estimates, 1e-3 * trial.spread, "it predicts the same")


@check("update")
def an_updated_model_is_like_a_fresh_one(trial: Trial) -> None:
    """A few labels keep the hyperparameters, and taking them back must leave no trace."""
    last = slice(NUM_LABELED - 4, NUM_LABELED)
    model = copy.copy(trial.model).update(trial.X[last], trial.complete[last], mode="withdraw")
    fresh = clone(trial.estimator).fit(trial.X, trial.first_labels(last.start))
    gap = np.abs(trial.estimate(model, trial.X) - trial.estimate(fresh, trial.X)).mean()
    require_close(gap, 0, 0.1 * trial.spread, "withdrawn labels leave no trace")
    model.update(trial.X[last], trial.complete[last])
    gap = np.abs(trial.estimate(model, trial.X) - trial.estimates).mean()
    require_close(gap, 0, 0.15 * trial.spread, "added labels count as in a fit")


@check("predictor")
def answers_agree_across_a_change_of_method(trial: Trial) -> None:
    """A large solver is set beside the exact one, and that beside a fit from blocks of labels."""
    # At this limit many classes keep their least squares, so that only the solver changes.
    config = Config(max_exact_labels=2 * NUM_LABELED)
    if trial.case.solver == "exact":
        config = Config(max_learning_labels=NUM_LABELED - 1)
    other, X = (
        clone(trial.estimator).set_params(config=config).fit(trial.X, trial.y),
        trial.X[trial.later],
    )
    gap = np.abs(trial.estimate(other, X) - trial.estimates[trial.later]).mean()
    require_close(gap, 0, 0.25 * trial.spread, "the predictions agree")
    if not trial.has_classes:
        widths = [
            np.diff(trial.first_output(own.predict_interval(X))).mean()
            for own in (trial.model, other)
        ]
        require_close(np.log(widths[0] / widths[1]), 0, 0.4, "the intervals are about as wide")


@check("suggest")
def suggestions_serve_their_goal(trial: Trial) -> None:
    X, of_class = trial.X, trial.subject.get("of_class")
    is_second = np.arange(len(trial.outputs)) > 0  # Only the first output is to be picked.
    options = {"count": 6, "of_class": of_class, "return_gain": True}
    if trial.outputs:
        options["exclude"] = np.tile(is_second, (len(X), 1))
    for goal, sign in ("highest", 1), ("lowest", -1):
        picks, gains = trial.model.suggest(X, goal=goal, **options)
        rows = picks.reshape(6, -1)[:, 0]
        require_close(gains, trial.estimates[rows], 0.01 * trial.spread, "a gain is a prediction")
        require(
            sign * (gains.mean() - trial.estimates[trial.later].mean()) > 0, f"they are the {goal}"
        )
    gains = trial.model.suggest(X, goal="means", **options)[1]
    require_rising("gains are shares of the means' variance", 0, gains, gains.sum(), 1)


@check("suggest")
def suggestions_are_new_and_worth_something(trial: Trial) -> None:
    picks, gains = trial.model.suggest(trial.X, count=5, return_gain=True)
    require(len(np.unique(picks, axis=0)) == 5, "they are five different ones")
    require(picks.reshape(5, -1)[:, 0] >= NUM_LABELED, "none has a label")
    require_rising("gains are shares of the variance", 0, gains, gains.sum(), 1)
    require(gains > 0, "each has a gain")

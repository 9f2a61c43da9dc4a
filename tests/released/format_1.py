"""What a program can see of a stored object, through the public API alone.

This was recorded with the release of format 1, and is compared with what the code gives today.
"""

import jax
import numpy as np
from scipy import sparse

import ssmtl_jax as sj
from ssmtl_jax import adaptive, notam2


def read_table(arrays, name):
    """X, y and task. The rows of the last task, "new", were in no fit."""
    X, y, task = (arrays[f"{name}.{part}"] for part in ("X", "y", "task"))
    return (sparse.csr_array(X) if name == "words" else X), y, task


def estimator(model, X, task):
    is_adaptive = type(model).__name__.startswith("Adaptive")
    rows = np.flatnonzero(is_adaptive | (task != "new"))[::3]
    X, task = X[rows], task[rows]
    seen = {"tasks": model.tasks_, "sharing": model.sharing_}
    if hasattr(model, "predict_proba"):
        seen["probabilities"] = model.predict_proba(X, task)
        seen |= {"classes": model.classes_, "distributions": model.label_distributions_}
    else:
        seen["means"] = model.predict(X, task)
    if hasattr(model, "predict_interval"):
        seen["intervals"] = model.predict_interval(X, task)
    for name in ("coef_", "intercept_", "view_inclusion_", "view_links_", "view_correlations_"):
        if hasattr(model, name):
            seen[name] = getattr(model, name)
    if hasattr(model, "results_"):
        seen["objectives"] = [result.objective for result in model.results_]
    if hasattr(model, "draws_"):
        seen["weights"] = [draws.weights.mean(axis=(0, 1)) for draws in model.draws_]
        seen["r_hat"] = [found.r_hat["weights"] for found in model.diagnostics_]
    if is_adaptive:
        for name in ("features", "sharing", "strength", "scale", "weight", "log_evidence"):
            seen[f"candidates.{name}"] = [candidate[name] for candidate in model.candidates_]
        seen["labels"] = model.model_.labeled.labels
    return seen


def functional(parts, X, task):
    tasks, likelihood, result = parts["tasks"], parts["likelihood"], parts["result"]
    x, key = parts["scaler"](tasks.features), jax.random.key(0)
    seen = {"x": x, "index": tasks.index, "ids": tasks.ids, "labels": tasks.labels}
    seen |= {name: parts[name](x)[::5] for name in ("rbf", "gram", "manifold")}
    seen |= {name: parts[name].average(x) for name in ("dense_walk", "sparse_walk")}
    seen["log_priors"] = [prior.log_density(result.params) for prior in parts["priors"]]
    seen["log_posterior"] = sj.log_posterior(likelihood, parts["priors"][0], result.params)
    seen |= {"params": result.params, "history": result.history, "status": result.status}
    seen["next_params"] = sj.step(likelihood, parts["priors"][0], parts["state"]).params
    seen["coupling"] = parts["factor_state"].objective
    seen |= {"covariance": parts["laplace"].covariance, "evidence": parts["laplace"].log_evidence}
    seen["adaptive"] = adaptive.predict(parts["adaptive"], sj.make_tasks(X, task=task))[0]
    seen["prediction"] = parts["prediction"].logit_deviation
    seen["draws"] = parts["draws"].mean(parts["view_scaler"](tasks), tasks.index)
    seen["task_covariance"] = parts["parameters"].task_covariance
    seen["view_correlations"] = parts["parameters"].view_correlations
    seen["truncation"] = parts["settings"].truncation
    for number, design in enumerate(parts["designs"]):
        from numpyro import handlers

        trace = handlers.trace(handlers.seed(notam2.model, key))
        factor = jax.jit(lambda d, trace=trace: trace.get_trace(d)["likelihood"]["fn"].log_factor)
        seen[f"design{number}"] = [design.num_tasks, np.isfinite(factor(design))]
    return seen

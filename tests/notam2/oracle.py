"""NOTAM² in dense float64, written from its description, and a tiny problem to try it on."""

from typing import NamedTuple

import jax
import numpy as np
from numpyro.infer import Predictive

import ssmtl_jax as sj
from ssmtl_jax import notam2
from ssmtl_jax.relations.graph import task_graph

VIEWS = [[0, 1], [2, 3], [4]]


class Tiny(NamedTuple):
    design: notam2.Design
    x: np.ndarray
    unknown: np.ndarray
    task: np.ndarray
    graph: np.ndarray


def tiny(binary=False, form="auto", **settings):
    """Three tasks of 2, 3 and 4 rows, with missing views, a blank cell and a padded column."""
    rng = np.random.default_rng(0)
    task = np.repeat(range(3), [2, 3, 4])
    X = rng.normal(size=(9, 5)) + task[:, None]
    X[3, 2:4] = X[7:, :2] = X[5, 3] = np.nan
    y = np.arange(9) % 3 == 0 if binary else rng.normal(size=9)
    tasks = sj.make_tasks(X, y, task, regression=not binary, allow_nan=True)
    scaler, key = notam2.fit_view_scaler(tasks, VIEWS), jax.random.key(0)
    settings = notam2.Settings(**{"truncation": 5, "rank": 2} | settings)
    design, scaled = notam2.prepare(key, tasks, scaler, settings, form=form), scaler(tasks)
    is_literal = settings.mode == "literal"
    x = scaled.values if is_literal else scaled.times(np.eye(5))
    graph = task_graph(key, tasks, scaled.values)
    x, unknown = np.c_[x, np.zeros(9)], scaled.unknown * (not is_literal)
    return Tiny(design, x[tasks.order], unknown[tasks.order], task, graph)


def prior_draws(design, count, seed=0):
    predictive = Predictive(notam2.model, num_samples=count, parallel=False)
    return jax.jit(lambda key: predictive(key, design, observed=False))(jax.random.key(seed))


def task_covariance(sites, graph):
    def unit(a):
        return len(a) * a / np.trace(a)

    identity = np.eye(len(graph))
    k = unit(np.linalg.inv(identity + sites["sigma2"] * (np.diag(graph.sum(axis=1)) - graph)))
    if "factors" in sites:
        k = unit(k / sites["beta"] + sites["factors"] @ sites["factors"].T / 2)
        rho = 1 / (1 + np.exp(-sites["agreement"]))
        k = rho + (1 - rho) * k
    return k + 1e-4 * identity


def precision(sites, views=3, p=2):
    """Ψ, and which views are on."""
    pairs = [(v, w) for v in range(views) for w in range(v + 1)]
    atom = dict(zip(pairs, sites["choices"], strict=True))
    sign = {pair: [0, 1, -1][sites["kinds"][h]] for pair, h in atom.items()}
    on = [sign[v, v] != 0 for v in range(views)]
    psi = np.zeros((views, p, views, p))
    for (v, w), h in atom.items():
        theta = np.exp(1.5 * sites["log_scales"][h]) * np.eye(p)
        if "bartlett_diagonal" in sites:
            a = np.diag(np.sqrt(sites["bartlett_diagonal"][h]))
            a[1, 0] = sites["bartlett_lower"][h, 0]
            theta = theta @ np.linalg.inv(a @ a.T) * (2 * p + 2)
        if v == w:
            psi[v, :, v] += theta if on[v] else np.eye(p)
        elif sign[v, w] and on[v] and on[w]:
            psi[v, :, w] = psi[w, :, v] = -sign[v, w] * theta
            psi[v, :, v] += theta
            psi[w, :, w] += theta
    return psi.reshape(views * p, -1), on


def joint(sites, problem):
    """The covariance of all weights, flattened by task; their map to the rows; and the noise's."""
    design, x, unknown, task, graph = problem
    k, (psi, on) = task_covariance(sites, graph), precision(sites)
    used = np.repeat(on, 2)
    coefficients = np.linalg.inv(psi) * np.outer(used, used)
    by_view = coefficients.diagonal().reshape(3, 2).mean(axis=1)
    own, noise = sites["intercept_scale"] ** 2, np.full(3, sites.get("noise_scale", 1.0))
    if design.settings.mode == "literal":
        rules, levels = np.eye(3), own * k
    elif design.is_binary:
        rules, levels = k, (1 + by_view.mean()) * (1 + own * np.eye(3))
    else:
        rules, levels = k, 1 + by_view.mean() + own * np.eye(3)
        spread = sites["noise_spread"]
        standard = sites["task_noise"] / np.sqrt(1 + 2 * np.bincount(task) * spread**2)
        noise = noise * np.exp(np.clip(spread * standard, -2.5, 5))
    covariance = np.kron(rules, np.pad(coefficients, (1, 0)))
    covariance += np.kron(levels, np.pad([[1.0]], (0, 6)))
    rows = np.stack([np.kron(np.eye(3)[t], np.r_[1, row]) for t, row in zip(task, x, strict=True)])
    return covariance, rows, np.diag(noise[task] ** 2 + rules[task, task] * (unknown @ by_view))

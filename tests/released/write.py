"""Pins a release: run `python -m tests.released.write FOLDER` in a checkout of it.

All data is simulated. A folder that exists is never written again.
"""

import json
import pickle
import re
import sys
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from numpyro import handlers
from sklearn.compose import ColumnTransformer
from sklearn.datasets import make_moons
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ssmtl_jax as sj
from ssmtl_jax import adaptive, estimators, notam2
from ssmtl_jax.model_selection import TaskKFold, task_scorer
from tests.released import fits, observe, surface

KEY = jax.random.key(0)


def simulate():
    rng, arrays = np.random.default_rng(0), {}

    def add(name, X, y, labels, names=("ash", "beech", "cedar", "new")):
        row = np.arange(len(X))
        arrays[f"{name}.X"], arrays[f"{name}.task"] = X, np.array(names)[row % len(names)]
        arrays[f"{name}.y"] = np.where(row < labels * len(names), y, np.nan)

    def noisy(signal):
        return signal + 0.5 * rng.normal(size=len(signal))

    X = rng.normal(size=(64, 4))
    add("few", X * [1, 50, 1, 1] + [0, 900, 0, 0], noisy(X[:, 0] - X[:, 1]) > 0, 5)
    add("classes", X.astype(np.float32), np.digitize(noisy(X[:, 0]), [-0.5, 0.5]), 9)
    add("real", X, 10 + noisy(X[:, 0] + X[:, 2]), 9)
    X = rng.normal(size=(160, 2))
    add("many", X, noisy(X[:, 0] * X[:, 1]) > 0, 38)
    sign = np.array([1, -1, 1, -1])[np.arange(160) % 4]
    add("opposed", X, noisy(3 * sign * X[:, 0]) > 0, 25)
    add("shifted", X + np.c_[0 * sign, 2 * sign], noisy(3 * sign * X[:, 0]) > 0, 12)
    add("moons", *make_moons(200, noise=0.05, random_state=0), 8, ("ash", "new"))
    X = rng.normal(size=(92, 66)).round(2)
    add("wide", X, noisy(X[:, :9].sum(axis=1)) > 0, 8)
    y = rng.integers(2, size=40)
    add("words", rng.poisson(0.04 * rng.gamma(0.4, 2.5, (2, 520))[y]).astype(float), y, 5)
    return arrays


def fit_estimators(arrays):
    """Each estimator by the name of its file, which starts with that of its table."""
    short = fits.SHORT | {"num_chains": 2}
    tables = ("few", "many", "opposed", "shifted", "moons", "classes", "wide", "words")
    models = {f"{name}-adaptive": estimators.AdaptiveMTLClassifier() for name in tables} | {
        "wide-components": estimators.AdaptiveMTLClassifier(),
        "few-rbf": estimators.SSMTLClassifier(num_centres=8, max_steps=200),
        "classes-linear": estimators.SSMTLClassifier("pooled", "linear", max_steps=200),
        "words-linear": estimators.SSMTLClassifier("independent", "linear", False, max_steps=200),
        "classes-notam2": estimators.NOTAM2Classifier({"a": [0, 1], "b": range(2, 4)}, **short),
        "words-notam2": estimators.NOTAM2Classifier(**fits.SHORT),
        "real-notam2": estimators.NOTAM2Regressor(
            [[0, 1], [2, 3]], random_state=np.random.RandomState(0), **short
        ),
    }
    for name, model in models.items():
        X, y, task = observe.read_table(arrays, name.split("-")[0])
        old = task != "new"
        # Principal components stand in for the columns only in problems too large to store here.
        limit = 0 if name == "wide-components" else adaptive.search._MAX_OPERATIONS
        with mock.patch.object(adaptive.search, "_MAX_OPERATIONS", limit):
            model.fit(X[old], y[old], task[old])
    return models


def build_parts(arrays):
    X, y, task = observe.read_table(arrays, "few")
    tasks = sj.make_tasks(X, y, task).subset(np.arange(36))
    scaler = sj.fit_scaler(tasks.features)
    x = scaler(tasks.features)
    walk = sj.random_walk(tasks, x)
    likelihood = sj.pnbc(tasks, sj.linear_basis(x), walk)
    factors = sj.TaskFactors(np.full((4, 1), 0.8), np.full(4, 0.4))
    priors = [sj.SoftDP(0.5), sj.Independent(2.0), sj.Pooled(), sj.TaskCovariance(np.eye(4) + 1)]
    result = sj.fit(likelihood, priors[0], max_steps=100)
    model = adaptive.fit(KEY, tasks)
    view_scaler, settings = notam2.fit_view_scaler(tasks), notam2.Settings(truncation=3)
    design = notam2.prepare(KEY, tasks, view_scaler, settings)
    words = sj.make_tasks(*observe.read_table(arrays, "words"))
    return {
        "tasks": tasks,
        "scaler": scaler,
        "rbf": sj.rbf_basis(KEY, tasks, x, num_centres=5),
        "gram": sj.gram_basis(x[:3]),
        "manifold": sj.manifold_basis(KEY, tasks, x),
        "dense_walk": walk,
        "sparse_walk": sj.random_walk(tasks, x, method="sparse"),
        "likelihood": likelihood,
        "priors": [*priors, factors],
        "result": result,
        "state": sj.init(likelihood, priors[0]),
        "factor_state": sj.init(likelihood, factors),
        "laplace": sj.laplace(likelihood, priors[0], result.params),
        "adaptive": model,
        "prediction": adaptive.predict(model, tasks),
        "view_scaler": view_scaler,
        "settings": settings,
        "designs": [design, notam2.prepare(KEY, words, notam2.fit_view_scaler(words), settings)],
        "parameters": handlers.seed(notam2.prior, 0)(design),
        "draws": notam2.sample(KEY, design, num_chains=1, num_warmup=15, num_samples=16),
        "plain": [None, {1}, (2.5, -np.inf), range(3), np.float32(2), np.array(["é", 1], object)],
    }


def fit_pipeline(arrays):
    X, y, task = observe.read_table(arrays, "few")
    table = np.c_[X, np.unique(task, return_inverse=True)[1]]
    scale = ColumnTransformer([("scale", StandardScaler(), [0, 1, 2, 3])], remainder="passthrough")
    model = make_pipeline(scale, estimators.AdaptiveMTLClassifier(task_column=4)).fit(table, y)
    folds, scorer = TaskKFold(2, task_column=4), task_scorer("neg_log_loss")
    seen = {"table": table, "probabilities": model.predict_proba(table)}
    seen |= {"score": scorer(model, table, y), "fold": next(folds.split(table, y))[1]}
    return (model, folds, scorer), seen


def main(folder):
    folder.mkdir()
    arrays = simulate()
    stored = fit_estimators(arrays) | {"few-functional": build_parts(arrays)}
    for name, value in stored.items():
        X, _, task = observe.read_table(arrays, name.split("-")[0])
        look = observe.functional if isinstance(value, dict) else observe.estimator
        arrays |= {f"{name}.{what}": seen for what, seen in look(value, X, task).items()}
        sj.save(value, folder / f"{name}.ssmtl")
        if name not in ("wide-components", "many-adaptive", "moons-adaptive", "shifted-adaptive"):
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(value))
    pipeline, seen = fit_pipeline(arrays)
    (folder / "pipeline.pkl").write_bytes(pickle.dumps(pipeline))
    arrays |= {f"pipeline.{what}": value for what, value in seen.items()}
    np.savez_compressed(folder / "recorded.npz", **arrays)

    lines = {*surface.describe_package(), *surface.describe_commands(Path())}
    lines = lines.union(*map(surface.describe_fitted, fits.fit_each()))
    (folder / "surface.txt").write_text("\n".join(sorted(lines)) + "\n", encoding="utf-8")

    manifests = [zipfile.ZipFile(file).read("manifest.json") for file in folder.glob("*.ssmtl")]
    classes = set(re.findall(r'"class": "(\w+)"', b"".join(manifests).decode()))
    assert classes == set(sj.storage._MODULES), set(sj.storage._MODULES) - classes
    for name, model in stored.items():
        used = [
            c for c in getattr(model, "model_", mock.Mock(candidates=[])).candidates if c.weight
        ]
        routes = {(c.features, c.sharing, c.in_label_space) for c in used}
        print(name, json.dumps(sorted(routes)))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main(Path(sys.argv[1]))

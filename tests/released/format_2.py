"""The stored models of format 2: their tables, and what a program can see of each.

`python -m tests.released.format_2 FOLDER`, with the package at commit 2381fd0, wrote the folder
of that name. All its data is simulated.
"""

import pickle
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import ssmtl_jax as sj
from ssmtl_jax import adaptive, estimators
from ssmtl_jax.adaptive import additive
from ssmtl_jax.model_selection import TaskKFold, task_scorer

FOLDER = Path(__file__).with_name("2381fd0")
FITTED, LABELED = 150, 72
"""The rows in each fit, and those of them that have labels. The others include a new task's."""


class LogNormal(additive.Family):
    """A user's own family, which only a pickle can hold."""

    log_spread: float = -1.0

    def log_prob(self, f, y, task):
        return jax.scipy.stats.norm.logpdf(jnp.log(y), f[0], jnp.exp(self.log_spread))

    def mean(self, mean, variance, task):
        return jnp.exp(mean[0] + (variance[0] + jnp.exp(2 * self.log_spread)) / 2)

    def quantile(self, mean, variance, task, level):
        deviation = jnp.sqrt(variance[0] + jnp.exp(2 * self.log_spread))
        return jnp.exp(mean[0] + deviation * jax.scipy.special.ndtri(level))


class Case(NamedTuple):
    estimator: str
    columns: Any  # of the table beside the task, or the name of an array
    target: Any
    settings: dict = {}
    weighted: bool = False


MIXED = ["dose", "age", "colour", "town", "day", "note"]
FEW = {"max_learning_labels": 32, "max_exact_labels": 32}
INDUCING = additive.Config(**FEW, shared_inducing_rows=48, own_inducing_rows=8)
ITERATIVE = additive.Config(**FEW, iterative_inducing_rows=(64, 64))
SHORT = {"num_chains": 1, "num_warmup": 15, "num_samples": 16, "truncation": 3}
VIEWS = {"clinic": ["dose", "colour"], "lab": ["first", "second"]}
CLASSIFIER, REGRESSOR = "AdaptiveMTLClassifier", "AdaptiveMTLRegressor"
CASES = {
    "binary": Case(CLASSIFIER, MIXED, "sick", weighted=True),
    "classes": Case(CLASSIFIER, ["id", "dose", "colour"], "grade", {"id_column": "id"}),
    "ordered": Case(CLASSIFIER, ["colour"], "grade", {"ordered": ["low", "mid", "high"]}),
    "opposed": Case(CLASSIFIER, ["dose"], "opposed"),
    "moons": Case(CLASSIFIER, ["left", "up"], "moon"),
    "wide": Case(CLASSIFIER, "counts", "sick"),
    "words": Case(CLASSIFIER, "words", "sick"),
    "unlabeled": Case(CLASSIFIER, ["dose", "colour"], None),
    "real": Case(REGRESSOR, MIXED, "score"),
    "count": Case(
        REGRESSOR, ["dose", "hours"], "visits", {"target": "count", "exposure_column": "hours"}
    ),
    "named": Case(REGRESSOR, ["dose"], "first_known", {"target": additive.Real(np.zeros(32))}),
    "family": Case(REGRESSOR, ["dose"], "wait", {"target": LogNormal()}),
    "matrix": Case(REGRESSOR, ["id", "dose"], ["score", "second"], {"id_column": "id"}),
    "matrix-classes": Case(CLASSIFIER, ["colour"], ["sick", "grade"]),
    "groupings": Case(REGRESSOR, ["dose", "ward"], "score", {"task_column": ["site", "ward"]}),
    "views": Case(REGRESSOR, ["dose", "colour", "first", "second"], "score", {"views": VIEWS}),
    "inducing": Case(CLASSIFIER, ["dose", "colour", "town"], "grade", {"config": INDUCING}),
    "iterative": Case(
        REGRESSOR,
        ["dose", "ward"],
        ["score", "second"],
        {"task_column": ["site", "ward"], "config": ITERATIVE},
    ),
    "ssmtl": Case("SSMTLClassifier", ["dose", "left"], "sick", {"num_centres": 6}),
    "ssmtl-matrix": Case("SSMTLClassifier", ["dose"], ["sick", "grade"], {"basis": "linear"}),
    "notam2-classes": Case("NOTAM2Classifier", ["dose", "colour", "day"], "sick", SHORT),
    "notam2-wide": Case("NOTAM2Classifier", "words", "sick", SHORT),
    "notam2-views": Case(
        "NOTAM2Regressor",
        ["dose", "colour", "first", "second"],
        "score",
        SHORT | {"views": VIEWS},
    ),
}


def simulate(folder):
    rng, count = np.random.default_rng(0), 180
    site = np.array(["ash", "beech", "cedar"])[np.arange(count) % 3].astype(object)
    site[-12:] = "new"
    dose, colour = rng.normal(size=count).round(4), rng.choice(["red", "green", "blue"], count)
    ward, hours = rng.integers(6, size=count), rng.uniform(1, 5, count).round(2)
    signal = dose + (colour == "red") + 0.5 * (site == "ash") + 0.2 * ward - 1
    noisy = signal + 0.4 * rng.normal(size=(4, count))
    words = np.array([["calm", "rested", "well", "fine"], ["sore", "tired", "weak", "pale"]])
    moons, moon = make_moons(count, noise=0.04, random_state=0)
    columns = {
        "site": site,
        "id": 1000 + np.arange(count),
        "dose": dose,
        "age": np.where(rng.random(count) < 0.1, np.nan, rng.integers(20, 80, count)),
        "colour": colour,
        "town": [f"town{number}" for number in rng.integers(45, size=count)],
        "day": np.datetime64("2020-01-01") + rng.integers(700, size=count),
        "note": [" ".join(rng.choice(words[int(value > 0)], 6)) for value in noisy[3]],
        "ward": [f"w{number}" for number in ward],
        "hours": hours,
        "first": np.where(np.arange(count) % 7 == 0, np.nan, noisy[1].round(3)),
        "second": np.where(np.arange(count) % 7 == 0, np.nan, -noisy[2].round(3)),
        "left": moons[:, 0].round(4),
        "up": moons[:, 1].round(4),
        "moon": moon,
        "sick": np.where(noisy[0] > 0, "yes", "no"),
        "grade": np.array(["low", "mid", "high"])[np.digitize(noisy[1], [-0.5, 0.5])],
        "opposed": (dose * np.where(site == "beech", -1, 1) > 0) * 1,
        "score": (50 + 10 * noisy[0]).round(2),
        "first_known": noisy[1].round(3),
        "visits": rng.poisson(hours * np.exp(signal / 2)),
        "wait": np.exp(noisy[0] / 2).round(3),
        "weight": rng.integers(1, 4, count),
    }
    pd.DataFrame(columns).to_csv(folder / "table.csv", index=False)
    sick = (noisy[0] > 0) * 1
    counts = rng.poisson(rng.gamma(0.5, 1, (12, 70))[6 * sick + ward]).astype(np.uint8)
    words = rng.poisson(0.03 * rng.gamma(0.4, 2.5, (2, 560))[sick]).astype(np.uint8)
    np.savez_compressed(folder / "arrays.npz", counts=counts, words=words)


def inputs(name, labeled=LABELED, rows=FITTED, folder=FOLDER):
    """The arguments of a fit on the first `rows`, of which `labeled` have labels."""
    case, table = CASES[name], pd.read_csv(folder / "table.csv", parse_dates=["day"])[:rows]
    found = {"y": None}
    if case.target is not None:
        found["y"] = table[case.target].where(lambda y: y.notna().mul(y.index < labeled, axis=0))
    if case.weighted:
        found["sample_weight"] = table.weight
    if isinstance(case.columns, list):
        return found | {"X": table[["site", *case.columns]]}
    X = np.load(folder / "arrays.npz")[case.columns][:rows].astype(float)
    return found | {"X": sparse.csr_array(X) if case.columns == "words" else X, "task": table.site}


def observe(model, name, folder=FOLDER):
    given = inputs(name, rows=168 if name.startswith("ssmtl") else 180, folder=folder)
    asked = {key: given[key] for key in ("X", "task") if key in given}
    seen = {"tasks": model.tasks_, "sharing": model.sharing_}
    if name == "unlabeled":
        return seen
    for method in ("predict_proba", "predict_interval"):
        if hasattr(model, method):
            found = getattr(model, method)(**asked)
            for output, values in enumerate(found if isinstance(found, list) else [found]):
                seen[f"{method}{output}"] = values
    if not hasattr(model, "predict_proba"):
        seen["means"] = model.predict(**asked)
    for attribute in ("coef_", "view_inclusion_", "view_weights_", "output_correlations_"):
        if hasattr(model, attribute):
            seen[attribute] = getattr(model, attribute)
    if hasattr(model, "column_kinds_"):
        seen["kinds"] = list(model.column_kinds_.values())
    if hasattr(model, "grouping_scales_"):
        seen["grouping_scales"] = list(model.grouping_scales_.values())
    if hasattr(model, "candidates_"):
        for field in ("features", "sharing", "weight", "log_evidence"):
            seen[f"candidates.{field}"] = [candidate[field] for candidate in model.candidates_]
        seen["labels"] = model.model_.labeled.labels
        seen["weights"] = model.model_.labeled.weights
    return seen


def number_tasks(rows, labeled, folder=FOLDER):
    table = pd.read_csv(folder / "table.csv")[:rows]
    return sj.make_tasks(
        table[["dose", "left"]], table.sick[:labeled].reindex(table.index), table.site
    )


def main(folder):
    folder.mkdir()
    simulate(folder)
    recorded = {}
    for name, case in CASES.items():
        column = {"task_column": "site"} if isinstance(case.columns, list) else {}
        model = getattr(estimators, case.estimator)(**column | case.settings)
        model.fit(**inputs(name, folder=folder))
        recorded |= {f"{name}.{k}": seen for k, seen in observe(model, name, folder).items()}
        if name != "family":
            sj.save(model, folder / f"{name}.ssmtl")
        if name not in ("wide", "words", "notam2-wide", "opposed", "moons"):
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))

    model = adaptive.fit(jax.random.key(0), number_tasks(FITTED, LABELED, folder))
    sj.save({"model": model, "config": INDUCING, "family": additive.Count(0.5)}, folder / "parts")
    recorded["parts"] = adaptive.predict(model, number_tasks(180, 1, folder)).probabilities

    search = GridSearchCV(
        make_pipeline(estimators.AdaptiveMTLRegressor(task_column="site")),
        {"adaptivemtlregressor__config": [additive.Config(num_steps=20)]},
        scoring=task_scorer("r2"),
        cv=TaskKFold(2, task_column="site"),
    )
    search.fit(**inputs("named", folder=folder))
    (folder / "search").write_bytes(pickle.dumps(search))
    recorded["search"] = search.predict(inputs("named", rows=180, folder=folder)["X"])

    # A model of format 1 that this release saved again, as it was and after an update.
    earlier = FOLDER.with_name("050e196")
    X, y, task = (np.load(earlier / "recorded.npz")[f"few.{part}"] for part in ("X", "y", "task"))
    first, second = (sj.load(earlier / "few-adaptive.ssmtl") for _ in range(2))
    sj.save([first, second.update(X, y, task)], folder / "from-format-1")
    recorded["from-format-1"] = [model.predict_proba(X, task) for model in (first, second)]
    np.savez_compressed(folder / "recorded.npz", **recorded)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main(Path(sys.argv[1]))

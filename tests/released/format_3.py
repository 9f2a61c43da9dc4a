"""The stored models of format 3: their tables, and what a program can see of each.

`python -m tests.released.format_3 FOLDER`, with the package at commit a22bc79, wrote the folder
of that name. All its data is simulated.
"""

import dataclasses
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

import ssmtl_jax as sj
from ssmtl_jax import adaptive, columns, estimators
from ssmtl_jax.adaptive import additive

FOLDER = Path(__file__).with_name("a22bc79")
FITTED, LABELED = 150, 96
"""The rows in each fit, and those of them that have labels. The others are later, and include a
new task's."""
SIZES = ["small", "medium", "large"]


class LogNormal(additive.Family):
    """A user's own family, which only a pickle can hold, like the next two classes."""

    log_spread: float = -1.0

    def log_prob(self, f, y, task):
        return jax.scipy.stats.norm.logpdf(jnp.log(y), f[0], jnp.exp(self.log_spread))

    def sample(self, key, f, task):
        return jnp.exp(f[0] + jnp.exp(self.log_spread) * jax.random.normal(key))


class Wave(additive.Kernel):
    log_period: float = 1.0

    def __call__(self, x, z):
        return jnp.cos(2 * jnp.pi * (x - z.T) / jnp.exp(self.log_period))


class Fraction(columns.ColumnKind):
    def read(self, cells):
        pairs = (cell.split("/") for cell in cells.values)
        return np.array([float(hits) / float(tries) for hits, tries in pairs])


class Case(NamedTuple):
    estimator: str
    columns: Any  # of the table beside the task, or the name of an array
    target: Any
    settings: dict = {}
    weighted: bool = False
    labeled: int = LABELED


WRITTEN = ["id", "dose", "age", "colour", "town", "note", "price", "lasted", "size", "vector"]
FEW = {"max_learning_labels": 32, "max_exact_labels": 32}
INDUCING = additive.Config(**FEW, shared_inducing_rows=48, own_inducing_rows=8)
ITERATIVE = additive.Config(**FEW, iterative_inducing_rows=(64, 64))
SHORT = {"num_chains": 1, "num_warmup": 15, "num_samples": 16, "truncation": 3}
VIEWS = {"clinic": ["dose", "colour"], "lab": ["first", "second"]}
GROUPINGS = {"task_column": ["site", "ward"]}
OWN = {
    "target": LogNormal(),
    "terms": [additive.Term(Wave(), columns=["hours"])],
    "column_kinds": {"hits": Fraction(), "hours": "termsonly"},
}
CLASSIFIER, REGRESSOR = "AdaptiveMTLClassifier", "AdaptiveMTLRegressor"
CASES = {
    "binary": Case(CLASSIFIER, WRITTEN, "sick", weighted=True),
    "classes": Case(CLASSIFIER, ["id", "dose", "colour"], "grade", {"id_column": "id"}),
    "ordered": Case(CLASSIFIER, ["dose"], "grade", {"ordered": ["low", "mid", "high"]}),
    "many-classes": Case(CLASSIFIER, "embeddings", "species"),
    "shapes": Case(CLASSIFIER, "embeddings", "genus", labeled=30),
    "opposed": Case(CLASSIFIER, ["dose"], "opposed"),
    "moons": Case(CLASSIFIER, ["left", "up"], "moon", labeled=12),
    "wide": Case(CLASSIFIER, "counts", "sick"),
    "words": Case(CLASSIFIER, "words", "sick"),
    "unlabeled": Case(CLASSIFIER, ["dose", "colour"], None),
    "real": Case(REGRESSOR, ["dose", "age", "colour"], "score"),
    "amounts": Case(REGRESSOR, ["dose", "colour"], "cost"),
    "often-zero": Case(REGRESSOR, ["dose"], "claim", {"target": "often_zero"}),
    "share": Case(REGRESSOR, ["dose"], "share", {"target": "share"}),
    "robust": Case(REGRESSOR, ["dose"], "typed", {"target": "robust"}),
    "varying-noise": Case(REGRESSOR, ["dose"], "spread", {"target": "varying_noise"}),
    "count": Case(
        REGRESSOR, ["dose", "hours"], "visits", {"target": "count", "exposure_column": "hours"}
    ),
    "binomial": Case(REGRESSOR, ["dose"], ["passed", "tried"], {"target": "binomial"}),
    "censored": Case(REGRESSOR, ["dose"], ["from", "until"], {"target": "censored"}),
    "measured": Case(REGRESSOR, ["dose"], ["score", "error"], {"target": "measured"}),
    "own": Case(REGRESSOR, ["dose", "hours", "hits"], "wait", OWN),
    "forecast": Case(REGRESSOR, ["day", "dose"], "sales"),
    "forecast-counts": Case(REGRESSOR, ["year"], "orders", {"target": "count"}),
    "forecast-classes": Case(CLASSIFIER, ["written_day"], "busy"),
    "matrix": Case(REGRESSOR, ["id", "dose"], ["score", "second"], {"id_column": "id"}),
    "matrix-classes": Case(CLASSIFIER, ["colour"], ["sick", "grade"]),
    "groupings": Case(REGRESSOR, ["dose", "ward"], "score", GROUPINGS),
    "views": Case(REGRESSOR, ["dose", "colour", "first", "second"], "score", {"views": VIEWS}),
    "inducing": Case(CLASSIFIER, ["dose", "colour", "town"], "grade", {"config": INDUCING}),
    "inducing-forecast": Case(REGRESSOR, ["day"], "sales", {"config": INDUCING}),
    "iterative": Case(
        REGRESSOR, ["dose", "ward"], ["score", "second"], GROUPINGS | {"config": ITERATIVE}
    ),
    "ssmtl": Case("SSMTLClassifier", ["dose", "left"], "sick", {"num_centres": 6}),
    "ssmtl-matrix": Case("SSMTLClassifier", ["dose"], ["sick", "grade"], {"basis": "linear"}),
    "notam2-classes": Case("NOTAM2Classifier", ["dose", "colour"], "grade", SHORT),
    "notam2-wide": Case("NOTAM2Classifier", "words", "sick", SHORT),
    "notam2-views": Case(
        "NOTAM2Regressor", ["dose", "colour", "first", "second"], "score", SHORT | {"views": VIEWS}
    ),
}
ATTRIBUTES = "coef_", "view_inclusion_", "view_weights_", "output_correlations_", "likelihood_"
UPDATED = "binary", "amounts", "forecast"
"""These are also stored after an `update` with a few more labels."""


def simulate(folder):
    rng, count = np.random.default_rng(3), 180
    row = np.arange(count)
    site = np.array(["ash", "beech", "cedar"])[row % 3].astype(object)
    site[-12:] = "new"
    dose, colour = rng.normal(size=count).round(4), rng.choice(["red", "green", "blue"], count)
    ward, hours = rng.integers(6, size=count), rng.uniform(1, 5, count).round(2)
    signal = dose + (colour == "red") + 0.5 * (site == "ash") + 0.2 * ward - 1
    noisy = signal + 0.4 * rng.normal(size=(4, count))
    words = np.array([["calm", "rested", "well", "fine"], ["sore", "tired", "weak", "pale"]])
    moons, moon = make_moons(count, noise=0.04, random_state=0)
    step = row // 3
    trade = 0.04 * step + np.sin(2 * np.pi * step / 7) + (site == "ash") + 0.2 * (noisy[0] - signal)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(step, "D")
    wait, tried = np.exp(noisy[0] / 2).round(3), rng.integers(5, 30, count)
    species = row % 36
    table = {
        "site": site,
        "id": 1000 + row,
        "dose": dose,
        "age": np.where(rng.random(count) < 0.1, np.nan, rng.integers(20, 80, count)),
        "colour": colour,
        "town": [f"town{number}" for number in rng.integers(45, size=count)],
        "note": [" ".join(rng.choice(words[int(value > 0)], 6)) for value in noisy[3]],
        "price": [f"${value:,.2f}" for value in rng.uniform(500, 3000, count)],
        "lasted": [
            f"{minutes // 60}:{minutes % 60:02}" for minutes in rng.integers(600, size=count)
        ],
        "size": np.array(SIZES)[np.digitize(noisy[2], [-0.5, 0.5])],
        "hits": [f"{hits}/10" for hits in rng.integers(11, size=count)],
        "ward": [f"w{number}" for number in ward],
        "hours": hours,
        "day": day,
        "written_day": day.strftime("%d/%m/%Y"),
        "year": 1960 + step,
        "first": np.where(row % 7 == 0, np.nan, noisy[1].round(3)),
        "second": np.where(row % 7 == 0, np.nan, -noisy[2].round(3)),
        "left": moons[:, 0].round(4),
        "up": moons[:, 1].round(4),
        "moon": moon,
        "sick": np.where(noisy[0] > 0, "yes", "no"),
        "grade": np.array(["low", "mid", "high"])[np.digitize(noisy[1], [-0.5, 0.5])],
        "species": [f"s{number:02}" for number in species],
        "genus": [f"g{number}" for number in species // 6],
        "opposed": (dose * np.where(site == "beech", -1, 1) > 0) * 1,
        "score": (50 + 10 * noisy[0]).round(2),
        "error": rng.uniform(1, 4, count).round(2),
        "cost": (200 * np.exp(noisy[0])).round(2),
        "claim": np.where(noisy[1] > 0, 100 * wait, 0).round(2),
        "share": (1 / (1 + np.exp(-1.5 * noisy[0]))).round(3),
        "typed": (noisy[0] + 12 * (row % 19 == 4)).round(3),
        "spread": (signal + np.exp(signal / 2) * (noisy[1] - signal)).round(3),
        "visits": rng.poisson(hours * np.exp(signal / 2)),
        "passed": rng.binomial(tried, 1 / (1 + np.exp(-signal))),
        "tried": tried,
        "wait": wait,
        "from": np.minimum(wait, 1.5),
        "until": np.where(wait < 1.5, wait, np.inf),
        "sales": (100 * np.exp(trade / 4)).round(1),
        "orders": rng.poisson(10 * np.exp(0.02 * step + 0.5 * (site == "ash"))),
        "busy": np.where(trade - 0.04 * step > 0.3, "busy", "quiet"),
        "weight": rng.integers(1, 4, count),
    }
    pd.DataFrame(table).to_csv(folder / "table.csv", index=False)
    sick = (noisy[0] > 0) * 1
    centres = rng.normal(size=(36, 48)) + 1.5 * np.repeat(rng.normal(size=(6, 48)), 6, axis=0)
    np.savez_compressed(
        folder / "arrays.npz",
        counts=rng.poisson(rng.gamma(0.5, 1, (12, 70))[6 * sick + ward]).astype(np.uint8),
        words=rng.poisson(0.03 * rng.gamma(0.4, 2.5, (2, 560))[sick]).astype(np.uint8),
        embeddings=(centres[species] + 0.7 * rng.normal(size=(count, 48))).astype(np.float16),
    )


def inputs(name, more_labels=0, rows=FITTED, folder=FOLDER):
    """The arguments of a fit on the first `rows`."""
    case, table = CASES[name], pd.read_csv(folder / "table.csv", parse_dates=["day"])[:rows]
    arrays = np.load(folder / "arrays.npz")
    table["size"] = pd.Categorical(table["size"], SIZES, ordered=True)
    table["vector"] = list(arrays["embeddings"][:rows, :8].astype(float))
    found, labeled = {"y": None}, case.labeled + more_labels
    if case.target is not None:
        found["y"] = table[case.target].where(lambda y: y.notna().mul(y.index < labeled, axis=0))
    if case.weighted:
        found["sample_weight"] = table.weight
    if isinstance(case.columns, list):
        return found | {"X": table[["site", *case.columns]]}
    X = arrays[case.columns][:rows].astype(float)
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
                seen[f"{method}{output}"] = np.asarray(values, np.float32)
    if not hasattr(model, "predict_proba"):
        seen["means"] = model.predict(**asked)
    if name == "censored":
        seen["survival"] = model.predict_survival(**asked, times=[0.5, 2])
    for attribute in ATTRIBUTES:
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
        seen["weights"] = model.model_.labeled.weights_or_ones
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

    def store(model, name, stem):
        recorded.update({f"{stem}.{k}": seen for k, seen in observe(model, name, folder).items()})
        if name != "own":
            sj.save(model, folder / f"{stem}.ssmtl")
        # A pickle holds the same records, uncompressed, so the largest are left out.
        if len(pickled := pickle.dumps(model)) < 150_000 or name in ("own", "many-classes"):
            (folder / f"{stem}.pickle").write_bytes(pickled)

    for name, case in CASES.items():
        column = {"task_column": "site"} if isinstance(case.columns, list) else {}
        model = getattr(estimators, case.estimator)(**column | case.settings)
        store(model.fit(**inputs(name, folder=folder)), name, name)
        if name in UPDATED:
            store(model.update(**inputs(name, 3, folder=folder)), name, f"{name}+updated")

    model = adaptive.fit(jax.random.key(0), number_tasks(FITTED, LABELED, folder))
    config = dataclasses.replace(INDUCING, forecast_scale=1.2, least_weight=0.05)
    parts = {"model": model, "config": config, "kind": columns.Embedded(width=8, model="a/b")}
    sj.save(parts, folder / "parts")
    recorded["parts"] = adaptive.predict(model, number_tasks(180, 1, folder)).probabilities

    # Models of the earlier formats that this release saved again.
    earlier = ["050e196/few-adaptive.ssmtl", "2381fd0/real.ssmtl"]
    sj.save([sj.load(FOLDER.parent / file) for file in earlier], folder / "from-earlier-formats")
    np.savez_compressed(folder / "recorded.npz", **recorded)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        main(Path(sys.argv[1]))

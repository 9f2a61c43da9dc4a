"""Compare NOTAM² with its literal reading and with linear baselines, on shared draws."""

import argparse
import functools
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from tqdm.auto import tqdm

from experiments import records
from experiments.intervals import markdown_table, mean_interval
from experiments.notam2 import baselines, cases
from ssmtl_jax import plots
from ssmtl_jax.estimators import NOTAM2Classifier, NOTAM2Regressor

RIVALS = ("literal", "per-task", "pooled", "best single view")
SUMMARIES = ("sharing_", "view_inclusion_", "view_links_", "view_correlations_")


def one_trial(name: str, trial: int, sweeps: int | None) -> dict[str, Any]:
    case = cases.CASES[name](trial)
    data, views = case.data, case.data.views or {}
    sweeps = (600 if case.is_binary else 200) if sweeps is None else sweeps
    found: dict[str, Any] = {"scores": baselines.linear(case, views), "is_binary": case.is_binary}
    found["single"] = {
        f"{view}, {kind}": score
        for view, columns in views.items()
        for kind, score in baselines.linear(case, [columns]).items()
    }
    estimator = NOTAM2Classifier if case.is_binary else NOTAM2Regressor
    for mode in ("literal", "learned"):
        options: Any = {"num_chains": 2, "num_warmup": sweeps // 2, "num_samples": sweeps}
        model: Any = estimator(views, mode=mode, random_state=trial, **options)
        with warnings.catch_warnings():
            # These runs are short on purpose, and the report gives their R-hat.
            warnings.simplefilter("ignore", ConvergenceWarning)
            model.fit(data.X, case.y, data.task)
        predictions = (
            model.label_distributions_[:, 1] if case.is_binary else model.predict(data.X, data.task)
        )
        found["scores"][mode] = baselines.error(case, predictions)
    found |= {key: getattr(model, key).tolist() for key in (*SUMMARIES, "tasks_")}
    found |= {"views_": model.views_, "r_hat": model.diagnostics_[0].r_hat["predictions"]}
    if case.is_binary:
        scored = ~case.labeled
        found["log_loss"] = float(log_loss(data.y[scored], predictions[scored]))
    else:
        rows = np.flatnonzero(~case.labeled)
        low, high = model.predict_interval(data.X[rows], data.task[rows]).T
        is_covered = pd.Series((low <= data.y[rows]) & (data.y[rows] <= high))
        found["coverage"] = float(is_covered.mean())
        found["worst_coverage"] = float(is_covered.groupby(data.task[rows]).mean().min())
    return found


def scores(trials: list[dict[str, Any]]) -> tuple[pd.DataFrame, str]:
    """Trials by methods, and the single view that is best on the scored rows."""
    single = pd.DataFrame([trial["single"] for trial in trials])
    best = single.mean().idxmax() if trials[0]["is_binary"] else single.mean().idxmin()
    return pd.DataFrame([t["scores"] for t in trials]).assign(**{RIVALS[-1]: single[best]}), best


def right_signs(trials: list[dict[str, Any]]) -> float:
    """The share of related pairs of planted tasks whose correlation has the planted sign."""
    signs = np.sign([trial["sharing_"] for trial in trials])[:, :5, :5]
    is_right = signs == np.outer(cases.PLANTED_SIGNS, cases.PLANTED_SIGNS)
    return float(is_right[:, *np.triu_indices(5, 1)].mean())


def report(results: dict[str, list[dict[str, Any]]]) -> str:
    rows, findings = [], []
    for name, trials in results.items():
        table, best = scores(trials)
        cells = [
            f"{table[r].mean():.3f}; {mean_interval(table.learned - table[r])}" for r in RIVALS
        ]
        metric = "AUC" if trials[0]["is_binary"] else "RMSE"
        rows.append([f"{name}, {metric}", f"{table.learned.mean():.3f}", *cells])
        inclusion = np.mean([trial["view_inclusion_"] for trial in trials], axis=0)
        used = ", ".join(
            f"{v} {p:.2f}" for v, p in zip(trials[0]["views_"], inclusion, strict=True)
        )
        signs = f"{right_signs(trials):.1%}" if name.startswith("planted") else ""
        certainty = (
            f"{np.mean([trial[key] for trial in trials]):{form}}" if key in trials[0] else ""
            for key, form in (("coverage", ".1%"), ("worst_coverage", ".1%"), ("log_loss", ".3f"))
        )
        findings.append(
            [name, used, best, *certainty, signs, f"{max(t['r_hat'] for t in trials):.2f}"]
        )
    header = [
        "",
        "P(view is used)",
        "Best single view",
        "90% intervals cover",
        "In the worst task",
        "Log loss",
        "Right signs",
        "Worst R-hat of predictions",
    ]
    sections = [
        "# NOTAM²",
        f"Means over {len(trials)} trials. After each rival's score comes NOTAM²'s less that one, "
        "paired, with a 95% interval. The planted data are simulated. The best single view is a "
        "ridge or logistic model picked on the scored rows, which favours it.",
        markdown_table(["", "NOTAM²", *RIVALS], rows),
        markdown_table(header, findings),
    ]
    return "\n\n".join(sections) + "\n"


def figure(name: str, trials: list[dict[str, Any]]) -> Any:
    """The summaries averaged over trials; the first trial's tasks if they vary."""
    means = {key: np.mean([trial[key] for trial in trials], axis=0) for key in SUMMARIES}
    if any(trial["tasks_"] != trials[0]["tasks_"] for trial in trials):
        means["sharing_"] = trials[0]["sharing_"]
    model = SimpleNamespace(**trials[0] | means)
    drawing, axes = plt.subplots(1, 3, figsize=(14, 4.6), layout="constrained")
    plots.plot_sharing(model, ax=axes[0])
    plots.plot_view_inclusion(model, ax=axes[1])
    plots.plot_view_links(model, ax=axes[2])
    drawing.suptitle(name + " (simulated)" * name.startswith("planted"))
    return drawing


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument(
        "--sweeps", type=int, help="kept in each of two chains; default: 200, or 600 for classes"
    )
    parser.add_argument("--data", nargs="+", choices=list(cases.CASES), default=list(cases.CASES))
    parser.add_argument("--out", type=Path, default=Path("results/notam2"))
    options, results = parser.parse_args(arguments), {}
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    out, settings = options.out, {"sweeps": options.sweeps}
    store = records.Checkpoints(out, settings, __file__, cases.__file__, baselines.__file__)
    records.write_settings(out, settings | {"trials": options.trials})
    for name in options.data:
        results[name] = [
            store.get(f"{name}-{trial}", functools.partial(one_trial, name, trial, options.sweeps))
            for trial in tqdm(range(options.trials), name)
        ]
        # Written as they come, so that the planted results are there even without a network.
        records.write_csv(out / f"{name}.csv", scores(results[name])[0])
        records.write_figure(out / f"{name}.png", figure(name, results[name]))
        records.write_text(out / "report.md", report(results))
    print(f"{report(results)}\nThe tables and plots are in {out}")


if __name__ == "__main__":
    records.run_command(main)

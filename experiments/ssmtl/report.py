"""Takes the paper's claims one by one, and judges each from paired differences."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from experiments.intervals import Interval, markdown_table, mean_interval
from experiments.ssmtl.protocol import PROPOSED, TWELVE, Results, Variant

NEGLIGIBLE = 0.01


def verdict(intervals: Iterable[Interval], every: bool = False) -> str:
    """Whether differences that a claim needs to be positive are so."""
    _, low, high = np.array(list(intervals)).T
    if (low > 0).all():
        return "holds"
    if (high < 0).any() and (every or not (low > 0).any()):
        return "does not hold"
    return "holds in part" if (low > 0).any() and not every else "undecided"


def negligible(intervals: Iterable[Interval]) -> str:
    """Whether differences that a claim needs to be small are within ±NEGLIGIBLE."""
    _, low, high = np.array(list(intervals)).T
    if ((low > -NEGLIGIBLE) & (high < NEGLIGIBLE)).all():
        return "holds"
    return "does not hold" if ((low > NEGLIGIBLE) | (high < -NEGLIGIBLE)).any() else "undecided"


def auc_table(results: Results, extra: dict[str, np.ndarray]) -> str:
    curves = {str(variant): results.curve(variant) for variant in TWELVE} | extra
    rows = [[name, *map(_mean_and_deviation, curve)] for name, curve in curves.items()]
    return markdown_table(["Labels per task", *results.sharing], rows)


def _mean_and_deviation(aucs: np.ndarray) -> str:
    """With the number of trials, if some were not run."""
    run = aucs[~np.isnan(aucs)]
    count = "" if len(run) == len(aucs) else f" ({len(run)} trials)"
    return f"{run.mean():.3f} ± {run.std():.3f}{count}" if len(run) else ""


def group_sharing(
    sharing: np.ndarray, groups: Sequence[range]
) -> tuple[list[np.ndarray], np.ndarray]:
    """Mean sharing (trials,) within each of two groups of tasks, and between them."""
    within = [sharing[:, g][:, :, g][:, ~np.eye(len(g), dtype=bool)].mean(axis=1) for g in groups]
    return within, sharing[:, groups[0]][:, :, groups[1]].mean(axis=(1, 2))


def write(
    title: str, results: Results, groups: Sequence[range] | None, extra: dict[str, np.ndarray]
) -> str:
    """The report as Markdown. `extra` holds further curves (label counts, trials) by name."""
    table = results.table
    sections = [
        f"# {title}",
        f"Mean AUC ± standard deviation over {table.trial.nunique()} trials. All variants see the "
        "same draws. AUC is taken on each task's unlabeled rows and averaged over tasks. "
        f"{(~table.converged).sum()} of {len(table)} fits did not converge, and "
        f"{table.skipped.sum()} task scores were skipped for having one class.",
        auc_table(results, extra),
        "## The paper's claims",
        "Entries are mean paired differences with 95% intervals. They cover the draw of labels, "
        "not the choice of data, and are not corrected for multiple comparisons.",
        *_claims(results, groups),
        *_readings(results),
    ]
    return "\n\n".join(sections) + "\n"


def _section(
    claim: str,
    columns: Sequence[object],
    rows: dict[str, list[Interval]],
    judge: Callable[[list[Interval]], str] = verdict,
) -> str:
    outcome = judge([interval for row in rows.values() for interval in row])
    table = markdown_table(["", *columns], [[name, *row] for name, row in rows.items()])
    return f"### {claim}: {outcome}\n\n{table}"


def _lead(results: Results, labels: int, reading: str = "paper") -> np.ndarray:
    """(trials,), the proposed variant's AUC less that of the rival with the best mean."""
    aucs = {
        v: results.auc(v._replace(reading=reading) if v.basis == "rbf" else v, labels)
        for v in TWELVE
    }
    return aucs.pop(PROPOSED) - max(aucs.values(), key=np.mean)


def _claims(results: Results, groups: Sequence[range] | None) -> list[str]:
    counts = list(results.sharing)
    columns = [f"{labels} labels" for labels in counts]
    curves = {variant: results.curve(variant) for variant in TWELVE}
    linear = PROPOSED._replace(basis="linear")

    def gain(variant: Variant, **change: object) -> np.ndarray:
        return curves[variant] - curves[variant._replace(**change)]  # type: ignore

    def gains(variants: Iterable[Variant], **change: object) -> dict[str, list[Interval]]:
        return {str(v): [mean_interval(d) for d in gain(v, **change)] for v in variants}

    def shrinkage(differences: Sequence[np.ndarray]) -> list[Interval]:
        return [mean_interval(differences[0] - differences[-1])]

    leads = [_lead(results, labels) for labels in counts]
    both = (linear, PROPOSED)
    sections = [
        _section(
            "Semi-supervised RBF multitask learning is best at every label count",
            columns,
            {"Its lead over the best other variant": [mean_interval(lead) for lead in leads]},
            lambda intervals: verdict(intervals, every=True),
        ),
        _section("Sharing beats single-task learning", columns, gains(both, prior="independent")),
        _section("Sharing beats pooling", columns, gains(both, prior="pooled")),
        _section("Unlabeled rows help", columns, gains(both, semi_supervised=False)),
        _section(
            "The RBF basis beats the linear one",
            columns,
            gains((v for v in TWELVE if v.basis == "rbf" and v.semi_supervised), basis="linear"),
        ),
        _section(
            "Semi-supervised multitask learning has the tightest error bars",
            columns,
            {f"The others' mean deviation less that of {v}": _tightness(curves, v) for v in both},
        ),
    ]
    if len(counts) > 1:
        change = [f"At {counts[0]} labels less at {counts[-1]}"]
        catching_up = {str(v): shrinkage(list(gain(v, prior="independent"))) for v in both}
        sections += [
            _section("Its lead is larger with few labels", change, {"Lead": shrinkage(leads)}),
            _section("Single-task learning catches up as labels grow", change, catching_up),
        ]
    if groups is not None:
        within, between = group_sharing(results.sharing[counts[-1]], groups)
        rows = {
            f"Tasks {g[0] + 1}-{g[-1] + 1}: {own.mean():.3f} within and {between.mean():.3f} "
            f"between, a ratio of {own.mean() / between.mean():.2f}": [mean_interval(own - between)]
            for g, own in zip(groups, within, strict=True)
        }
        difference = [f"Within less between, {columns[-1]}"]
        sections.append(_section("Sharing finds the two kinds of terrain", difference, rows))
    return sections


def _tightness(curves: dict[Variant, np.ndarray], variant: Variant) -> list[Interval]:
    """A paired bootstrap of the difference in standard deviations, for each label count."""
    others = np.stack([c for v, c in curves.items() if (v.prior, v[2]) != ("soft_dp", True)])
    trials = others.shape[-1]

    def difference(draw: np.ndarray) -> np.ndarray:
        return others[..., draw].std(axis=-1).mean(axis=0) - curves[variant][:, draw].std(axis=-1)

    draws = np.random.default_rng(0).integers(trials, size=(1000, trials))
    bounds = np.quantile([difference(draw) for draw in draws], [0.025, 0.975], axis=0)
    bounds = bounds if trials >= 10 else np.full_like(bounds, np.nan)
    return [Interval(*row) for row in zip(difference(np.arange(trials)), *bounds, strict=True)]


def _readings(results: Results) -> list[str]:
    counts = sorted(set(results.table.labels[results.table.reading != "paper"]))
    if not counts:
        return []
    columns = [f"{labels} labels" for labels in counts]

    def change(reading: str) -> list[Interval]:
        other = PROPOSED._replace(reading=reading)
        return [mean_interval(results.auc(other, n) - results.auc(PROPOSED, n)) for n in counts]

    wide_lead = [mean_interval(_lead(results, labels, "wide_kernel")) for labels in counts]
    return [
        "## How much our reading matters",
        f"Changes in the AUC of {PROPOSED}. One is negligible if its interval lies within "
        f"±{NEGLIGIBLE}. The other reading of the kernel width w is exp(-d²/2w²), not exp(-d²/w).",
        _section(
            "The order of the tasks is negligible",
            columns,
            {"A random order for each trial, less the given order": change("shuffled")},
            negligible,
        ),
        _section(
            "The choice between Fisher and k-means centres is negligible",
            columns,
            {"The other kind, less the one used": change("other_centres")},
            negligible,
        ),
        _section(
            "The reading of the kernel width is negligible",
            columns,
            {"The other reading, less ours": change("wide_kernel")},
            negligible,
        ),
        _section(
            "Under the other reading, semi-supervised RBF multitask learning is best",
            columns,
            {"Its lead over the best other variant": wide_lead},
            lambda intervals: verdict(intervals, every=True),
        ),
    ]

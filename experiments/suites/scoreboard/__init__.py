"""AUC on the sets of multitask and of semi-supervised learning."""

import functools
from collections.abc import Callable, Mapping

import numpy as np

from experiments.compare.measures import calibration
from experiments.compare.suite import Answer, Case, Figures, Method, Metric, Suite
from experiments.suites.scoreboard import cases, peers
from ssmtl_jax.estimators import AdaptiveMTLClassifier, SSMTLClassifier


def adaptive(problem: cases.Problem, labeled: np.ndarray) -> np.ndarray:
    return _fitted_chances(AdaptiveMTLClassifier(), problem, labeled)


def paper_model(problem: cases.Problem, labeled: np.ndarray) -> np.ndarray:
    """As published up to 20 features. Beyond, its basis vanishes and its walk covers the task."""
    is_narrow = problem.data.X.shape[1] <= 20
    model = SSMTLClassifier() if is_narrow else SSMTLClassifier("soft_dp", "linear", False)
    return _fitted_chances(model, problem, labeled)


def _fitted_chances(
    model: AdaptiveMTLClassifier | SSMTLClassifier, problem: cases.Problem, labeled: np.ndarray
) -> np.ndarray:
    data = problem.data
    model.fit(data.X, np.where(labeled, data.y, np.nan), data.task)
    return model.label_distributions_[:, 1]


def chance_figures(problem: cases.Problem, chances: np.ndarray, rows: np.ndarray) -> Figures:
    loss = {"log loss": problem.log_loss(chances, rows)}
    return loss | calibration(chances[rows], problem.data.y[rows])


def _method(predict: Callable[..., np.ndarray], gives_chances: bool = True) -> Method:
    def answer(draw: cases.Draw) -> Answer:
        found = predict(*draw)
        figures = functools.partial(chance_figures, draw.problem, found, ~draw.labeled)
        return Answer(found, figures if gives_chances else dict)

    return answer


def score(draw: cases.Draw, scores: np.ndarray) -> Figures:
    aucs = draw.problem.aucs(scores, ~draw.labeled)
    return {"AUC": np.nanmean(aucs), "tasks of one class": np.isnan(aucs).sum()}


def _at_each_count(counts: Mapping[str, tuple[int, ...]]) -> dict[str, Case]:
    return {
        f"{name}, {labels}": functools.partial(cases.draw, name, labels)
        for name in counts
        for labels in counts[name]
    }


SUITE = Suite(
    tuned=_at_each_count(cases.TUNED),
    reported=_at_each_count(cases.REPORTED),
    quick=("landmine, 20", "spam, 4", "mhc, 10", "USPS, 10"),
    ours=_method(adaptive),
    peers={name: _method(peer, name != "Poisson") for name, peer in peers.PEERS.items()},
    variants={"paper model": _method(paper_model)},
    score=score,
    metric=Metric("AUC"),
    trials=20,
)

"""Fits the candidates that are worth fitting, and weighs them by the training labels alone."""

import dataclasses
from collections.abc import Callable

import numpy as np
from tqdm.auto import tqdm

from ssmtl_jax._core import limits
from ssmtl_jax._core.arrays import float_dtype
from ssmtl_jax._core.shapes import (
    Array,
)
from ssmtl_jax.adaptive import gaussian
from ssmtl_jax.adaptive.candidates import Candidate, fit_candidate
from ssmtl_jax.adaptive.features import fit_feature_maps
from ssmtl_jax.adaptive.model import AdaptiveModel, class_positions, embed_tasks, locate
from ssmtl_jax.adaptive.normalizing import TextNormalizer
from ssmtl_jax.adaptive.sharing import Sharing, fit_label_relatedness
from ssmtl_jax.data import ledger
from ssmtl_jax.data.ids import locate_ids
from ssmtl_jax.data.multiclass import class_probabilities
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.relations.rows import fit_row_relatedness

SCALES = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
MAX_AVERAGED = 20

_EFFECTIVE_LABELS = 16
_FAMILY_ODDS = {"kernel": 2.0, "mixed": 0.3, "rbf": 0.2, "manifold": 0.2}
_HOPELESS = 5.0
_KEPT_CHOICES = 4
_MAX_OPERATIONS = 3e11


def fit(key: Array, tasks: Tasks, *, progress: bool = False) -> AdaptiveModel:
    """Fit the adaptive model: `init`, then `update`. `key` seeds the subsamples of rows.

    On the host.

    Example:
        >>> import jax, numpy as np, ssmtl_jax as sj
        >>> x = np.array([[-1.0], [1.0], [-2.0], [2.0]])
        >>> tasks = sj.make_tasks(x, [0, 1, None, None], ["a", "a", "b", "b"])
        >>> model = sj.adaptive.fit(jax.random.key(0), tasks)
        >>> sj.adaptive.predict(model, tasks).probabilities.argmax(axis=1).tolist()
        [0, 1, 0, 1]
    """
    _check_size(tasks)
    return update(init(key, tasks), tasks, progress=progress)


def init(key: Array, tasks: Tasks) -> AdaptiveModel:
    """Find all that needs no label. Of the labels in `tasks`, only their classes are used.

    On the host.
    """
    if tasks.classes is None or len(tasks.classes) < 2:
        raise ValueError("The adaptive model needs labels of at least two classes.")
    maps = fit_feature_maps(key, tasks)
    means = embed_tasks(maps, tasks)
    sharing = Sharing(means, fit_row_relatedness(means), None)
    empty = ledger.open_ledger(tasks)
    return AdaptiveModel(
        empty.rows, maps, sharing, (), 1.0, empty.occurrences, empty.saw_equal_rows
    )


def update(
    model: AdaptiveModel, tasks: Tasks, *, mode: ledger.Mode = "auto", progress: bool = False
) -> AdaptiveModel:
    """Take in the labels in `tasks`, and any new tasks, starting from what `model` has found.

    The features stay as they are. A new task should come with its unlabeled rows, which say which
    tasks it is like. On the host.

    Args:
        mode: "add" takes each label as that of a new row. "correct" changes the labels of rows
            that have one, and "withdraw" takes them back. "replace" keeps these labels and no
            others. "auto" corrects the rows that it knows, and adds the rest. It knows a row by
            its id. Without ids it knows an equal row if the whole table is sent again, or if no
            two rows of a task were ever equal; in other cases it adds the label and warns.
        progress: Whether to show a progress bar.
    """
    index, new = locate(model, tasks)
    old, means = model.labeled, model.sharing.means
    ids = locate_ids(old.ids, tasks.ids)[0]
    given = dataclasses.replace(tasks, index=index, ids=ids, classes=old.classes)
    given = dataclasses.replace(given, labels=class_positions(model, tasks))
    after, is_kept = ledger.apply(model.ledger, given, mode)
    labeled, means = ledger.with_tasks(after, ids).rows, means.joined(new, ids)
    _check_size(labeled)
    padding = ((0, 0), (0, labeled.num_rows - is_kept.sum()))
    earlier = tuple(
        dataclasses.replace(c, logits=np.pad(c.logits[:, is_kept], padding, constant_values=np.nan))
        for c in model.candidates
    )
    sharing = Sharing(means, fit_row_relatedness(means), None)
    record = after.occurrences, after.saw_equal_rows
    return _search(AdaptiveModel(labeled, model.maps, sharing, earlier, 1.0, *record), progress)


def _search(model: AdaptiveModel, progress: bool) -> AdaptiveModel:
    """For each family, climb to its best scale, and fit every way of sharing there."""
    tasks, maps, earlier = model.labeled, model.maps, model.candidates
    spaces = _families(model)
    rows = maps.rows(tasks.features, tasks.index, {*spaces, "components"})
    if len(rows["components"].groups) > 1:
        labels = fit_label_relatedness(rows["components"], model.problems, tasks.num_tasks)
        model = dataclasses.replace(
            model, sharing=dataclasses.replace(model.sharing, labels=labels)
        )
    # The solver takes its precision from these features, and needs nothing else of them.
    layout = np.zeros((tasks.num_rows, 1), float_dtype(tasks.features))
    solver_tasks = dataclasses.replace(tasks, features=layout)
    starts = {(c.features, c.sharing, c.strength, c.scale): c.logits for c in earlier}
    fitted: dict[tuple, Candidate] = {}

    def evaluate(family: str, choice: tuple[str, float], scale: float) -> Candidate:
        name = (family, *choice, scale)
        if name not in fitted:
            blank = Candidate(family, *choice, scale, spaces[family])
            data = rows[family], solver_tasks, model.problems, model.offsets
            fitted[name] = fit_candidate(blank, model.prior(blank), *data, starts.get(name))
        return fitted[name]

    def score(candidate: Candidate) -> float:
        return _log_weight(model, candidate) if np.isfinite(candidate.log_evidence) else -np.inf

    choices, compared = model.sharing.choices, list[Candidate]()
    choice, scale = choices[0], SCALES[1]
    for family in tqdm(spaces, "features", disable=not progress):
        scale = next((c.scale for c in earlier if c.features == family), scale)
        if not compared:
            choice = max(choices, key=lambda other: score(evaluate(family, other, scale)))
        scale = _climb(lambda s: score(evaluate(family, choice, s)), scale)  # noqa: B023
        probe = evaluate(family, choice, scale)
        if compared and score(probe) < max(map(score, compared)) - _HOPELESS:
            compared.append(probe)
            continue
        found = [evaluate(family, other, scale) for other in choices]
        if not compared:
            # How tasks are related depends little on the features, so later families try less.
            ranked = sorted(found, key=score, reverse=True)[:_KEPT_CHOICES]
            choices = [(c.sharing, c.strength) for c in ranked]
        compared += found
        best = max(compared, key=score)
        choice = best.sharing, best.strength

    compared = sorted((c for c in compared if np.isfinite(c.log_evidence)), key=score, reverse=True)
    if not compared:
        raise np.linalg.LinAlgError("No model could be fitted. Look for extreme values in X.")
    weights = np.exp(np.array([score(c) for c in compared]) - score(compared[0]))
    weights *= (np.arange(len(weights)) < MAX_AVERAGED) & (weights > 0.005 * weights.sum())
    weights /= weights.sum()
    weighted = [
        dataclasses.replace(c, weight=float(w)) for c, w in zip(compared, weights, strict=True)
    ]
    model = dataclasses.replace(model, candidates=tuple(weighted))
    return dataclasses.replace(model, sharpness=_sharpness(model))


def _families(model: AdaptiveModel) -> dict[str, bool]:
    """The families to try, and whether each is cheaper in label space."""
    tasks, maps = model.labeled, model.maps
    factors = model.sharing.loadings(*model.sharing.choices[0]).shape[1]
    sizes = int(model.sharing.means.counts.sum()), tasks.num_rows, tasks.num_tasks
    names = ["linear", "components", "mixed", "rbf", "manifold"]
    names = ["principal", *names] if maps.is_wide else names
    widths = {name: x.shape[1] for name, x in maps(tasks.features[:1], names).items()}
    costs = {name: gaussian.operations(*sizes, width, factors) for name, width in widths.items()}
    del costs["linear" if min(costs["linear"]) > _MAX_OPERATIONS and maps.is_wide else "components"]
    spaces = {name: in_labels < in_weights for name, (in_weights, in_labels) in costs.items()}
    is_text = isinstance(maps.normalize, TextNormalizer)
    if maps.is_wide and not is_text and costs["rbf"][1] < _MAX_OPERATIONS / 10:
        del spaces["rbf"], spaces["mixed"]
        spaces["kernel"] = True
    return spaces


def _climb(score: Callable[[float], float], scale: float) -> float:
    position = SCALES.index(scale)
    for step in (1, -1):
        start = position
        while 0 <= position + step < len(SCALES) and score(SCALES[position + step]) > score(
            SCALES[position]
        ):
            position += step
        if position != start:
            break
    return SCALES[position]


def _log_weight(model: AdaptiveModel, candidate: Candidate) -> float:
    """A tempered mean of two scores, since each misleads in its own way.

    Laplace's evidence undervalues large scales on separable labels, and leaving one out is
    noisy. No candidate is the truth, so untempered weights would pile on one of them too soon.
    """
    fit = (candidate.log_evidence + candidate.loo_log_likelihood) / 2
    if candidate.sharing == "labels":
        # Once for the evidence, and twice for predictions of labels that shaped the relations.
        assert model.sharing.labels is not None
        fit -= 1.5 * model.sharing.labels.log_cost
    typical, spread = 4, 1.0
    if candidate.features == "manifold":
        fit += model.maps.manifold_log_odds
        # Where rows lie on a manifold, classes tend to be sharply apart on it.
        typical, spread = (8, 0.5) if model.maps.manifold_log_odds > 0 else (typical, spread)
    fit -= (np.log(candidate.scale / typical) / spread) ** 2 / 2
    prior = _FAMILY_ODDS.get(candidate.features, 1.0)
    if candidate.sharing == "rows":
        # Tasks that lie far apart share little through the features in any case.
        prior *= 1 + 4 * np.exp(-model.sharing.separation / 0.2)
    return min(1, np.sqrt(_EFFECTIVE_LABELS / model.labeled.num_rows)) * fit + np.log(prior)


def _sharpness(model: AdaptiveModel) -> float:
    """The factor on the log odds that best predicts each label from the others."""
    from scipy.special import softmax

    offsets, labels = model.offsets, model.labeled.labels
    # Relations that were fitted to the labels have seen the one that is left out.
    honest = [c for c in model.candidates if c.sharing != "labels"]
    weights = softmax([_log_weight(model, c) for c in honest])
    log_odds = np.tensordot(weights, [c.loo_log_odds.T for c in honest], 1) - offsets
    log_factors = np.linspace(-1, 1.5, 26)

    def log_posterior(log_factor: float) -> float:
        probabilities = class_probabilities(offsets + np.exp(log_factor) * log_odds)
        own = probabilities[np.arange(len(labels)), labels]
        return np.log(own + 1e-12).sum() - (log_factor / 0.4) ** 2 / 2

    return float(np.exp(max(log_factors, key=log_posterior)))


def _check_size(tasks: Tasks) -> None:
    num_tasks, num_labels = tasks.num_tasks, int(tasks.labeled.sum())
    # Each candidate keeps two numbers for each label and class.
    per_label = 1500 + 100 * (0 if tasks.classes is None else len(tasks.classes))
    limits.check_memory(
        8.0 * (6 * 64**2 * num_tasks + per_label * num_labels),
        f"The adaptive model on {num_tasks:,} tasks and {num_labels:,} labels",
        "With so many labels, use SSMTLClassifier(semi_supervised=False), or a subsample of them.",
    )

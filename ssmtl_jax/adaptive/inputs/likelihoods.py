"""For each name of a numeric target, the families that may suit its labels. On the host."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ssmtl_jax._core.shapes import Array, Column, Mask
from ssmtl_jax.adaptive.additive import families
from ssmtl_jax.adaptive.additive.families.censored import OPEN
from ssmtl_jax.adaptive.inputs.units import FEWEST_FOR_A_SPREAD, target_units
from ssmtl_jax.data.extremes import extreme_values
from ssmtl_jax.data.tasks import Tasks

_FEWEST_TO_CHOOSE = 16
_FEWEST_VALUES = 5
_FEWEST_FOR_OWN_UNITS = 12
_LEAST_WITHIN = 0.4  # of all the spread. With less, the changes would be lost in float32.
_FAR = 8  # in deviations
_SHIFT = 0.02  # of a series' mean, which gives its zeros a logarithm
_UNBOUNDED = -np.inf, np.inf


class Coding(NamedTuple):
    """One output's part of `Targets`."""

    family: families.Family
    base: float = 0.0
    units: Float[Array, "2 places"] | None = None
    ranks: Int[Array, " classes"] = np.zeros(0, int)
    name: str = ""
    bounds: tuple[float, float] = _UNBOUNDED
    is_whole: bool = False


def _real(labeled: Tasks, num_tasks: int) -> list[Coding]:
    """The normal family, and any other that the labels' shape suggests.

    On labels that are mostly equal, a density would grow without bound as its noise vanished.
    """
    if (lump := _lump(labeled.labels)) is not None:
        return _often(lump, labeled, num_tasks)
    normal, others = _bounded(labeled, num_tasks), _suggested_by_shape(labeled, num_tasks)
    # In a long tail the largest labels are real, and a normal fit could only take them for errors.
    if others and _has_wild_labels(normal[0], labeled):
        return others
    return _guarded(normal, labeled) + others


def _lump(y: Column) -> float | None:
    """The value of at least half the labels, if the others are enough to fit a density to."""
    values, counts = np.unique(y, return_counts=True)
    is_lumped = 2 * counts.max() >= len(y)
    has_enough = len(y) >= _FEWEST_TO_CHOOSE and len(values) >= _FEWEST_VALUES
    return float(values[counts.argmax()]) if is_lumped and has_enough else None


def _suggested_by_shape(labeled: Tasks, num_tasks: int) -> list[Coding]:
    y = labeled.labels
    if len(y) < _FEWEST_TO_CHOOSE or y.min() < 0 or len(np.unique(y)) < _FEWEST_VALUES:
        return []
    amounts, whole = y[y > 0], _whole(y)
    low, middle, high = np.quantile(amounts, [0.02, 0.5, 0.98])
    if whole and np.mean(np.abs(y / whole - 0.5) > 0.4) > 0.05:
        return _share(labeled, num_tasks)
    if not (high > 2 * low and high - middle > 1.25 * (middle - low)):
        return []
    return _positive(labeled, num_tasks) if y.min() > 0 else _often(0.0, labeled, num_tasks)


def _whole(y: Column) -> float | None:
    """What these would be shares of. A hundred is taken only if they come near it."""
    if y.min() < 0 or len(y) < _FEWEST_TO_CHOOSE:
        return None
    if 0.7 < y.max() <= 1:
        return 1.0
    return 100.0 if 95 < y.max() <= 100 and np.mean(y > 90) > 0.02 else None


def _normal(labeled: Tasks, num_tasks: int) -> list[Coding]:
    units = target_units(labeled)
    family = families.Real(np.zeros(num_tasks), rounding=_rounding(labeled.labels, units[1].max()))
    return [Coding(family, units=units, name="normal")]


def _rounding(y: Column, scale: float) -> Float[Array, ""]:
    """The deviation of an error that is uniform over the labels' finest step, if some are equal."""
    steps = np.diff(np.unique(y))
    step = steps.min() if 0 < len(steps) < len(y) - 1 else 0.0
    return np.asarray(step / np.sqrt(12) / scale)


def _has_wild_labels(normal: Coding, labeled: Tasks) -> bool:
    """Whether one is so far from all others that it would ruin a normal fit."""
    assert normal.units is not None
    centres, scales = normal.units[:, labeled.index]
    sizes = np.sort(np.abs(labeled.labels - centres) / scales)
    is_far = sizes > _FAR
    # Among thousands of labels, a tail that thins out by degrees reaches as far.
    has_gap = np.any(is_far[1:] & (sizes[1:] > 2 * sizes[:-1]))
    return bool(has_gap or 2 * is_far.sum() > np.sum((sizes > _FAR / 2) & ~is_far))


def _guarded(codings: list[Coding], labeled: Tasks) -> list[Coding]:
    return [with_gross_errors(c) if _has_wild_labels(c, labeled) else c for c in codings]


def alike_for_all(codings: list[Coding]) -> list[Coding]:
    """A label matrix has one kind of family, so all outputs allow gross errors if one does."""
    are_robust = [isinstance(coding.family, families.Robust) for coding in codings]
    pairs = zip(codings, are_robust, strict=True)
    return [
        own if is_robust == any(are_robust) else with_gross_errors(own) for own, is_robust in pairs
    ]


def _bounds(y: Column) -> tuple[float, float]:
    """Labels that are never negative, or never above a whole, keep their predictions so."""
    is_bounded = y.min() >= 0 and len(y) >= _FEWEST_TO_CHOOSE
    return (y.min() / 1000, _whole(y) or np.inf) if is_bounded else _UNBOUNDED


def _bounded(labeled: Tasks, num_tasks: int) -> list[Coding]:
    y, units = labeled.labels, target_units(labeled)
    bounds = _bounds(y)
    # The family needs the bounds too, to find the mean of what is cut off at them. Where tasks
    # have units of their own, it gets the widest.
    ends = (np.c_[list(bounds)] - units[0]) / units[1]
    ends = np.array([ends[0].min() - 1e-4, ends[1].max() + 1e-4]).clip(-OPEN, OPEN)
    family = families.Real(np.zeros(num_tasks), ends=ends, rounding=_rounding(y, units[1].max()))
    return [Coding(family, units=units, name="normal", bounds=bounds)]


def _amounts(y: Column, num_tasks: int) -> families.Positive:
    logs = np.log(y)
    return families.Positive(
        np.zeros(num_tasks),
        typical=np.exp(logs.mean()),
        spread=logs.std() or 1,
        largest=y.max(),
    )


def _positive(labeled: Tasks, num_tasks: int) -> list[Coding]:
    return [Coding(_amounts(labeled.labels, num_tasks), name="positive", bounds=(1e-30, np.inf))]


def _often_zero(labeled: Tasks, num_tasks: int) -> list[Coding]:
    y = labeled.labels
    inner = _amounts(y[y > 0] if y.any() else np.ones(1), num_tasks)
    family = families.Hurdle(inner, _log_odds(y != 0, labeled))
    return [Coding(family, name="often_zero", bounds=(0.0, np.inf))]


def _log_odds(is_so: Mask, labeled: Tasks) -> float:
    weights = labeled.weights_or_ones
    return np.log((weights @ is_so + 0.5) / (weights @ ~is_so + 0.5))


def _often(lump: float, labeled: Tasks, num_tasks: int) -> list[Coding]:
    """A hurdle at any value, such as a least fee, full marks, or a price that has not changed."""
    y = labeled.labels
    low, high = _bounds(y)
    low, high = lump if lump == y.min() else low, lump if lump == y.max() else high
    others = y[y != lump] - lump
    is_wild = np.isin(others, extreme_values(others))
    scale = np.sqrt(np.mean(others[~is_wild] ** 2))
    inner: families.Warped
    if others.min() > 0:
        inner = _amounts(others / scale, num_tasks)
    else:
        ends = ((np.array([low, high]) - lump) / scale).clip(-OPEN, OPEN)
        inner = families.Real(np.zeros(num_tasks), ends=ends, rounding=_rounding(y, scale))
    guarded = families.Robust(inner) if is_wild.any() else inner
    family = families.Hurdle(guarded, _log_odds(y != lump, labeled))
    units = np.tile([[lump], [scale]], labeled.num_tasks + 1)
    name = "often_zero, shifted" if lump else "often_zero"
    return [Coding(family, units=units, name=name, bounds=(low, high))]


def _share(labeled: Tasks, num_tasks: int) -> list[Coding]:
    whole = 1.0 if labeled.labels.max() <= 1 else 100.0
    shares = labeled.labels / whole
    room = np.minimum(shares, 1 - shares)
    # Labels at an end are put about one step beyond the nearest others.
    margin = 1e-3 if room.min() > 0 else float(np.clip(room[room > 0].min(initial=1), 5e-3, 0.05))
    logits = np.log((shares + margin) / (1 - shares + margin))
    family = families.Share(
        np.zeros(num_tasks), -0.7, logits.mean(), logits.std() or 1, whole, margin
    )
    return [Coding(family, name="share", bounds=(0.0, whole))]


def _series_of_numbers(labeled: Tasks, num_tasks: int, usual: list[Coding]) -> list[Coding]:
    """A series may move by steps of one size, or by shares of its level, and may start late."""
    y, found = labeled.labels, _normal_in_own_units(labeled, usual)
    names = {own.name for own in found}
    if len(y) >= _FEWEST_TO_CHOOSE and y.min() >= 0 < y.max() and "share" not in names:
        others = (_positive,) if y.min() > 0 else (_shifted, _often_zero)
        found += [
            own for find in others for own in find(labeled, num_tasks) if own.name not in names
        ]
    return found


def _series_of_counts(labeled: Tasks, num_tasks: int, usual: list[Coding]) -> list[Coding]:
    y, found = labeled.labels, _normal_in_own_units(labeled, usual)
    if _has_other_scales(labeled) and y.any() and not y.all():
        found += _rounded(_often_zero(labeled, num_tasks))
    return found


def _has_other_scales(counts: Tasks) -> bool:
    """An exposure is an offset on the logarithmic scale, and has no place on any other."""
    return counts.exposure is None and counts.num_rows >= _FEWEST_TO_CHOOSE


def _rounded(codings: list[Coding]) -> list[Coding]:
    return [own._replace(bounds=(0.0, np.inf), is_whole=True) for own in codings]


def _shifted(labeled: Tasks, num_tasks: int) -> list[Coding]:
    """Amounts, once a little has been added to each series."""
    y, count = labeled.labels, labeled.num_tasks + 1
    means = np.bincount(labeled.index, y, count) / np.bincount(labeled.index, None, count).clip(1)
    units = np.array([-_SHIFT * np.where(means > 0, means, y.mean()), np.full(count, y.mean())])
    family = _amounts((y - units[0, labeled.index]) / y.mean(), num_tasks)
    return [Coding(family, units=units, name="positive, shifted", bounds=(0.0, np.inf))]


def _normal_in_own_units(labeled: Tasks, codings: list[Coding]) -> list[Coding]:
    """`codings`, but the normal one scales each series to one spread, if they are long enough.

    Small and large ones then share their shapes. Their levels keep their places among one another,
    so a new task is as uncertain as before.
    """
    count, y = labeled.sizes, labeled.labels
    means = np.bincount(labeled.index, y, labeled.num_tasks) / count.clip(1)
    squares = np.bincount(labeled.index, (y - means[labeled.index]) ** 2, labeled.num_tasks)
    is_known = (count >= FEWEST_FOR_A_SPREAD) & (squares > 0)
    if is_known.sum() < 2 or np.median(count) < _FEWEST_FOR_OWN_UNITS:
        return list(codings)
    spreads, total = np.sqrt(squares[is_known] / count[is_known]), y.std()
    scales = spreads / np.clip(np.median(spreads) / total, _LEAST_WITHIN, 1)
    levels = ((means[is_known] - y.mean()) / total).clip(-3, 3)
    units = np.tile([[y.mean()], [total]], labeled.num_tasks + 1)
    units[:, np.flatnonzero(is_known)] = means[is_known] - scales * levels, scales

    def rescaled(normal: Any) -> Coding:
        family = families.Real(normal.family.task_noise, rounding=_rounding(y, units[1].max()))
        return normal._replace(family=family, units=units, name="normal, own units")

    return [rescaled(own) if own.name == "normal" else own for own in codings]


def with_gross_errors(coding: Coding) -> Coding:
    return _wrapped(coding, families.Robust, "robust")


def with_varying_noise(coding: Coding) -> Coding:
    return _wrapped(coding, families.VaryingNoise, "varying_noise")


def _wrapped(coding: Coding, wrapper: type, name: str) -> Coding:
    return coding._replace(family=wrapper(coding.family), name=joined_name(coding.name, name))


def joined_name(inner: str, wrapper: str) -> str:
    return wrapper if inner == "normal" else f"{inner}, {wrapper}"


def _count(labeled: Tasks, num_tasks: int) -> list[Coding]:
    y, weights = labeled.labels, labeled.weights_or_ones
    rate = (weights @ y + 0.5) / (weights @ labeled.exposure_or_ones)
    # With an exposure, a row that is yet to come may have any count.
    largest = OPEN if labeled.exposure is not None else y.max() + 1
    # Started with too little overdispersion, a fit would take it for a rough signal, and stay so.
    expected = rate * labeled.exposure_or_ones
    excess = max(weights @ ((y - expected) ** 2 - expected) / (weights @ expected**2), 0.05)
    family = families.Count(0.3 - np.log(excess), largest)
    found = [Coding(family, float(np.log(rate)), name="count", is_whole=True)]
    if not _has_other_scales(labeled):
        return found
    # Effects may add up, where a logarithm would have them multiply.
    (normal,) = _bounded(labeled, num_tasks)
    # But a normal fit would take a long tail for errors, and find no noise in a crowded floor.
    if _has_wild_labels(normal, labeled) or np.median(y) == y.min():
        return found
    return found + _rounded([normal])


def _binomial(labeled: Tasks, num_tasks: int) -> list[Coding]:
    successes, trials = labeled.weights_or_ones @ _parts(labeled)
    base = np.log((successes + 0.5) / (trials - successes + 0.5))
    return [Coding(families.Binomial(), float(base), name="binomial", bounds=(0.0, 1.0))]


def _censored(labeled: Tasks, num_tasks: int) -> list[Coding]:
    ends = _parts(labeled)
    known = ends[np.abs(ends) < OPEN]
    if known.min() < 0 or ends[:, 1].min() <= 0:
        inner = families.Standardized(np.zeros(num_tasks), -0.7, known.mean(), known.std() or 1)
        return [Coding(families.Censored(inner), name="censored")]
    # A value may lie far beyond the last time at which anyone looked.
    amounts = dataclasses.replace(_amounts(known[known > 0], num_tasks), largest=10 * known.max())
    normal = families.Standardized(np.zeros(num_tasks), -0.7, known.mean(), known.std() or 1)
    return [
        Coding(families.Censored(normal), name="censored", bounds=(0.0, np.inf)),
        Coding(families.Censored(amounts), name="positive, censored", bounds=(0.0, np.inf)),
    ]


def _measured(labeled: Tasks, num_tasks: int) -> list[Coding]:
    y = labeled.labels
    family = families.Measured(np.zeros(num_tasks), -1.0, y.mean(), y.std() or 1)
    return [Coding(family, name="measured")]


def _parts(labeled: Tasks) -> Float[Array, "labels 2"]:
    return np.c_[labeled.labels, labeled.further_parts]


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """One choice of the regressor's `target`.

    Attributes:
        codings: From one output's labels and the room for tasks, the families to compare.
        for_matrix: If not those, the one for each output of a label matrix.
        for_series: From those, the ones for a panel to forecast.
        allows: Which labels (labels, parts) are possible, and
        rule: that in words.
        ends: The least and the most that each label's value can be. Predictions are compared with
            these, which are NaN for a label that says nothing.
        errors: From labels and their expected values, how far each is from its row's true value
            by chance, as a deviation. It is that value which is predicted.
    """

    codings: Callable[[Tasks, int], list[Coding]]
    allows: Callable[[np.ndarray], np.ndarray] = lambda y: (np.abs(y) < OPEN).all(axis=1)
    rule: str = "finite numbers"
    num_parts: int = 1
    for_matrix: Callable[[Tasks, int], list[Coding]] | None = None
    for_series: Callable[[Tasks, int, list[Coding]], list[Coding]] = lambda *given: given[-1]
    ends: Callable[[np.ndarray], Float[Array, "labels 2"]] = lambda y: y[:, [0, 0]]
    errors: Callable[[np.ndarray, Column], Column] = lambda y, expected: 0 * expected


def _are_whole(y: np.ndarray) -> np.ndarray:
    return ((y >= 0) & (y < OPEN) & (y % 1 == 0)).all(axis=1)


LIKELIHOODS = {
    "real": Likelihood(
        _real,
        for_matrix=lambda labeled, room: _guarded(_bounded(labeled, room), labeled),
        for_series=_series_of_numbers,
    ),
    "normal": Likelihood(lambda labeled, room: _guarded(_normal(labeled, room), labeled)),
    "positive": Likelihood(_positive, lambda y: y[:, 0] > 0, "above zero"),
    "often_zero": Likelihood(_often_zero, lambda y: y[:, 0] >= 0, "zero or more"),
    "share": Likelihood(_share, lambda y: np.abs(y[:, 0] - 50) <= 50, "from 0 to 1, or to 100"),
    "robust": Likelihood(lambda *given: [*map(with_gross_errors, _normal(*given))]),
    "varying_noise": Likelihood(lambda *given: [*map(with_varying_noise, _normal(*given))]),
    "count": Likelihood(
        _count,
        _are_whole,
        "whole numbers of zero or more. For rates, give the counts and an exposure_column",
        for_series=_series_of_counts,
    ),
    "binomial": Likelihood(
        _binomial,
        lambda y: _are_whole(y) & (y[:, 0] <= y[:, 1]),
        "whole numbers of successes, and of trials that are no fewer",
        num_parts=2,
        ends=lambda y: y[:, [0, 0]] / np.where(y[:, 1:] > 0, y[:, 1:], np.nan),
        errors=lambda y, rate: np.sqrt(rate * (1 - rate) / y[:, 1].clip(1)),
    ),
    "censored": Likelihood(
        _censored,
        lambda y: (y[:, 0] <= y[:, 1]) & (np.abs(y) < OPEN).any(axis=1),
        "a low end and a high one, of which one may be infinite",
        num_parts=2,
        ends=lambda y: np.where(np.abs(y) >= OPEN, np.copysign(np.inf, y), y),
    ),
    "measured": Likelihood(
        _measured,
        lambda y: (np.abs(y) < OPEN).all(axis=1) & (y[:, 1] >= 0),
        "an estimate and a standard error of zero or more",
        num_parts=2,
        errors=lambda y, expected: y[:, 1],
    ),
}

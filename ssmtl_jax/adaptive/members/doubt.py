"""Carries the doubt about the scales and the noise into the posterior. On the host.

The covariance of the labels is a sum of parts, each with a variance that was learnt. Few labels,
groups or times say little about such a variance, and its most probable value is then too small to
predict with. So each is replaced by its posterior mean. The result is the one Gaussian process
whose covariance is the mean of all those that the labels allow.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import linalg
from scipy.special import softmax

from ssmtl_jax._core.blas import one_blas_thread
from ssmtl_jax._core.shapes import Array, Mask
from ssmtl_jax.adaptive.additive import Family, Labels, Linear, pieces
from ssmtl_jax.adaptive.additive.inputs import Cells, Points, Rows, as_cells
from ssmtl_jax.adaptive.additive.prior.covariance import SHARED, Covariance
from ssmtl_jax.adaptive.additive.sites import Sites, first_sites
from ssmtl_jax.adaptive.additive.solvers import exact

ByPart = Float[Array, "*grid parts"]
PartMatrix = Float[Array, "parts parts"]
LabelMatrix = Float[Array, "labels labels"]

_EXACT_TRACES, _PROBES = 128, 32  # Past so many labels, so many vectors estimate the traces.
_SWEEPS = 2  # of the sites, under the new variances
_GRID = np.linspace(-5, 5, 61)  # in deviations of the Laplace approximation


class Evidence(NamedTuple):
    """How the log evidence changes with factors on the parts' variances.

    With Q = (K + T⁻¹)⁻¹, it is exact for one part Kᵢ if the eigenvalues of QKᵢ that are not zero
    are equal, as those of balanced groups are. In general it has the right gradient and Fisher
    information. Unlike a parabola, it knows that a small part costs nothing until it shows.

    Attributes:
        slope: In each factor, at one.
        information: tr(QKᵢQKⱼ) / 2.
        share: The typical eigenvalue of QKᵢ: how much of the variance along it is its own.
        repeats: For the noise, how many more labels the weights stand for than there are sites.
    """

    slope: ByPart
    information: PartMatrix
    share: ByPart
    repeats: ByPart | float = 0.0

    def __call__(self, factors: ByPart) -> Float[Array, "*grid"]:
        growth = 1 + self.share * (factors - 1)
        deviance = 2 * (np.log(growth) + 1 / growth - 1).clip(0)
        scores = np.sign(factors - 1) * np.sqrt(deviance) / self.share
        rise = (factors - 1) / growth @ self.slope
        rise -= np.sum(self.repeats * np.log(factors), axis=-1) / 2
        return rise - np.sum(scores @ self.information * scores, axis=-1) / 2


def with_doubt(
    covariance: Covariance,
    family: Family,
    labels: Labels,
    sites: Sites,
    categories: Int[Array, " categories"],
) -> tuple[Covariance, Family, Sites]:
    """The parts are each term under each relation, the noise, and some categories' effects.

    The noise is one only if the family is Gaussian. `categories` are the inputs of those that have
    a level without a label, whose effect is known only from the spread between the others'.
    """
    is_used, count = labels.weight > 0, covariance.log_scales.size
    linear = _linear_term(covariance)
    categories = categories[: 0 if linear is None else None]
    parts = itertools.chain(
        _term_parts(covariance, labels.rows),
        [np.diag(family.is_gaussian * is_used / sites.precision[0])],
        (_category_part(covariance, labels.rows, linear or 0, own) for own in categories),
    )
    with one_blas_thread():
        kernel = np.asarray(pieces.gram(covariance, labels.rows))
        evidence = find_evidence(kernel, sites, parts, is_used)
        is_noise = family.is_gaussian * (np.arange(len(evidence.slope)) == count)
        evidence = evidence._replace(repeats=is_noise * (labels.weight.sum() - is_used.sum()))
        factors = mean_factors(evidence, *_prior(covariance, linear or 0, categories))
    # These posteriors lean upwards, so a mean below the fitted value is the approximation's error.
    factors = np.where(evidence.information.diagonal() > 0, factors.clip(min=1), 1)
    of_terms, of_noise, of_categories = np.split(np.log(factors), [count, count + 1])
    log_scales = covariance.log_scales + of_terms.reshape(covariance.log_scales.shape) / 2
    relevance = np.array(covariance.log_term_relevance)
    if len(categories):
        # A term's weights add up to one, so its scales grow to leave the other columns as they are.
        weights = covariance.column_weights[linear, categories]
        log_scales[linear] += np.log1p(weights @ np.expm1(of_categories)) / 2
        relevance[linear, categories] += of_categories
        # Effects sum to zero, so a common level near zero would fix those that have no label. But
        # labels that were centred on their own mean cannot show that it is.
        is_level = ~covariance.is_rule
        log_scales[is_level, SHARED] = log_scales[is_level, SHARED].clip(min=0)
    if family.is_gaussian:
        family = family.noisier(float(of_noise[0] / 2))
    learnt = {"log_scales": log_scales.astype(covariance.dtype), "log_term_relevance": relevance}
    covariance = covariance.with_learnt(learnt)
    if family.is_gaussian:
        return covariance, family, jax.device_get(first_sites(family, labels))
    return jax.device_get(exact.Exact().settle(covariance, family, labels, sites, _SWEEPS))


def _prior(
    covariance: Covariance, linear: int, categories: Int[Array, " categories"]
) -> tuple[ByPart, PartMatrix]:
    """How far each part's log scale lies from its typical value, and the precision of those."""
    config = covariance.config
    of_terms = config.scale_precision(covariance.is_rule, covariance.log_scales.shape[1])
    # The noise's prior is taken to be as wide as a scale's, about its fitted value.
    of_noise = 1 / np.sum(np.square(config.scale_spreads))
    # The spread between a category's levels is as unknown as that between groups.
    of_category = 1 / np.sum(np.square(config.scale_spreads[2:]))
    relevance = (covariance.log_relevance + covariance.log_term_relevance[linear])[categories]
    blocks = of_terms, of_noise, *[of_category] * len(categories)
    return np.r_[covariance.log_scales.ravel(), 0, relevance / 2], linalg.block_diag(*blocks)


def mean_factors(evidence: Evidence, log_scales: ByPart, prior_precision: PartMatrix) -> ByPart:
    """The posterior mean of the factor on each variance.

    Each is found by quadrature along one line, on which the other log scales keep their most
    probable values under the Laplace approximation.
    """
    spread = np.linalg.inv(prior_precision + 4 * evidence.information)
    moves = _GRID[:, None, None] * (spread / np.sqrt(spread.diagonal())[:, None])
    moved = log_scales + moves
    log_prior = -np.sum(moved @ prior_precision * moved, axis=-1) / 2
    chances = softmax(log_prior + evidence(np.exp(2 * moves)), axis=0)
    return np.sum(chances * np.exp(2 * moves.diagonal(0, 1, 2)), axis=0)


def find_evidence(
    kernel: LabelMatrix, sites: Sites, parts: Iterable[LabelMatrix | None], is_used: Mask
) -> Evidence:
    """A part that is None is zero."""
    solved = exact.solve(kernel, sites)
    gradient = solved.kernel_gradient
    if len(sites.precision) > 1:
        # The latent values share K, so one with their mean precision stands for each.
        solved = exact.solve(kernel, Sites(sites.precision.mean(axis=0)[None], sites.pull[:1]))
    (whitening,), probes = solved.whitening, _probes(is_used).astype(kernel.dtype)
    pulled, slopes, images = whitening.T @ probes, [], []
    for part in parts:
        slopes.append(0 if part is None else np.vdot(gradient, part))
        images.append(0 * probes if part is None else whitening @ (part @ pulled))
    flat = np.array(images, float).reshape(len(images), -1)
    squares, traces = flat @ flat.T, flat @ probes.ravel()
    share = (squares.diagonal() / traces.clip(1e-30)).clip(1e-6, 1)
    return Evidence(np.array(slopes, float), len(sites.pull) * squares / 2, share)


def _term_parts(covariance: Covariance, points: Points) -> Iterator[LabelMatrix | None]:
    rows = as_cells(points).rows
    relations = [own if own.any() else None for own in covariance.relations(rows, rows)]
    for number, variances in enumerate(covariance.variances):
        gram = _term_gram(covariance, rows, number) if variances.any() else 0
        for related, variance in zip(relations, variances, strict=True):
            if related is None or not variance:
                yield None
            else:
                yield _between_labels(covariance, points, variance * gram * related)


def _term_gram(covariance: Covariance, rows: Rows, number: int) -> Float[Array, "rows rows"]:
    """Its kernel alone. With all rows in one task that is K over a factor, so compiles nothing."""
    task, groups = 0 * rows.task, tuple(0 * level for level in rows.groups)
    alike = dataclasses.replace(rows, task=task, groups=groups, loadings=1 + 0 * rows.loadings)
    factor = covariance.variances[number] @ np.ravel(covariance.relations(alike[:1], alike[:1]))
    is_term = np.arange(len(covariance.terms))[:, None] == number
    return pieces.gram(covariance.only(is_term), alike) / covariance.dtype.type(factor or 1)


def _linear_term(covariance: Covariance) -> int | None:
    """The one that gives each level of a category its effect."""
    is_linear = [
        isinstance(term.kernel, Linear) and term.block == "scores" for term in covariance.terms
    ]
    return is_linear.index(True) if any(is_linear) else None


def _category_part(
    covariance: Covariance, points: Points, linear: int, category: int
) -> LabelMatrix:
    kernel: Any = covariance.terms[linear].kernel
    levels = as_cells(points).rows.features["scores"][
        :, covariance.sources.features["scores"] == category
    ]
    variance = covariance.variances[linear, SHARED] * np.exp(kernel.log_sharpness)
    variance *= covariance.column_weights[linear, category]
    return _between_labels(covariance, points, variance * levels @ levels.T)


def _between_labels(covariance: Covariance, points: Points, between_rows: Array) -> LabelMatrix:
    if isinstance(points, Cells):
        of_rules = dataclasses.replace(points, has_row_effects=False)
        between_rows = covariance.between_cells(of_rules, of_rules, between_rows)
    return between_rows.astype(covariance.dtype, copy=False)


def _probes(is_used: Mask) -> Float[Array, "labels probes"]:
    """Z, for which ZZᵀ is on average the identity among the labels that are used."""
    size = int(is_used.sum())
    count = size if size <= _EXACT_TRACES else _PROBES
    probes, normals = np.zeros((len(is_used), count)), np.random.default_rng(0).normal
    probes[is_used] = np.linalg.qr(normals(size=(size, count)))[0] * np.sqrt(size / count)
    return probes

"""Five ways to carry a few labels over a graph's nodes. Each gives a score for each class.

Poisson learning is steady from one label a class. Laplace learning follows classes of many clumps,
given a few more. The discriminant learns the classes' common shape from the unlabeled rows. The
linear rule trusts neither the graph nor any shape. The nearest class mean holds where that one
fails: among hundreds of classes, which least squares cannot keep apart. On the host.
"""

import dataclasses
import functools
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import linalg, sparse
from scipy.special import softmax

from ssmtl_jax._core.shapes import Array, Mask, Matrix
from ssmtl_jax.features.neighbour_graph import Components, NeighbourGraph, shrunk

Scores = Float[Array, "nodes classes"]

LINEAR = 3
"""Its place among the experts. After it come one that only knows the classes' shares, and the
nearest mean."""

_REACH = 0.99  # the chance that a walk on the graph takes one more step
_LABEL_NOISE = 0.1
_SOFT = 0.3
_RIDGE = 0.3
_ROUNDS = 4
_SHRINKAGE = 0.2
_ANCHOR = 4.0
_SMOOTHING, _SMOOTHING_STEPS = 0.7, 3


class Opinions(NamedTuple):
    """An expert's score is its `at_nodes`, interpolated, plus its `slopes` on [components, 1]."""

    at_nodes: Float[Array, "experts nodes classes"]
    slopes: Float[Array, "experts inputs classes"]


@dataclasses.dataclass(frozen=True)
class Experts:
    """They share one factoring of the graph, whichever of the labels they are then shown.

    Attributes:
        links: From each label to its nearest nodes.
        green: What a unit at each label gives each node.
    """

    graph: NeighbourGraph
    x: Components
    labels: Int[Array, " labels"]
    weights: Float[Array, " labels"]
    links: Shaped[Matrix, "labels nodes"]
    green: Float[Array, "nodes labels"]

    @classmethod
    def on(cls, graph: NeighbourGraph, x: Components, labels: Array, weights: Array) -> Self:
        laplacian = sparse.diags_array(_degrees(graph)) - _REACH * graph.edges
        dense, links = laplacian.astype(np.float32).toarray(), graph.links(x)
        factor = linalg.cho_factor(dense, overwrite_a=True, check_finite=False)
        green = linalg.cho_solve(factor, links.T.astype(np.float32).toarray(), check_finite=False)
        return cls(graph, x, labels, weights, links, green)

    def subset(self, kept: Mask) -> Self:
        by_label = {name: getattr(self, name)[kept] for name in ("x", "labels", "weights", "links")}
        return dataclasses.replace(self, green=self.green[:, kept], **by_label)

    @functools.cached_property
    def classes(self) -> Int[Array, " classes"]:
        """Those that have labels."""
        return np.unique(self.labels)

    @property
    def y(self) -> Int[Array, " labels"]:
        """Each label's place among the `classes`."""
        return np.searchsorted(self.classes, self.labels)

    @functools.cached_property
    def nodes(self) -> Components:
        return self.graph.nodes.astype(float)

    @functools.cached_property
    def given_all(self) -> Opinions:
        return self.opinions(np.ones(len(self.y), bool))

    def opinions(self, shown: Mask) -> Opinions:
        """From the labels that are `shown`, which include one of each class."""
        known = np.eye(len(self.classes))[self.y[shown]] * self.weights[shown, None]
        poisson = self._poisson(shown, known)
        on_graph = poisson, self._laplace(shown, known), self._discriminant(shown, known, poisson)
        linear, shares = self._linear(shown, known), np.zeros((self.x.shape[1] + 1, known.shape[1]))
        shares[-1] = np.log(known.sum(axis=0) / known.sum(axis=0).mean())
        by_slopes = linear, shares, self._nearest_mean(shown, known)
        at_nodes = np.array([*on_graph, *[0 * poisson] * len(by_slopes)])
        return Opinions(at_nodes, np.array([*[0 * linear] * len(on_graph), *by_slopes]))

    def at_nodes(self, opinions: Opinions) -> Float[Array, "experts nodes classes"]:
        return opinions.at_nodes + np.c_[self.nodes, np.ones(len(self.nodes))] @ opinions.slopes

    def at_labels(self, opinions: Opinions, asked: Mask) -> Float[Array, "experts asked classes"]:
        inputs = np.c_[self.x[asked], np.ones(asked.sum())]
        return np.array([self.links[asked] @ own for own in opinions.at_nodes]) + (
            inputs @ opinions.slopes
        )

    def _poisson(self, shown: Mask, known: Array) -> Scores:
        """Each class is a source of one unit, which all the others drain."""
        sources = known / known.sum(axis=0)
        return _even_rows(self._carried(shown, sources - sources.mean(axis=1, keepdims=True)))

    def _laplace(self, shown: Mask, known: Array) -> Scores:
        """The smoothest function that nearly passes through the labels."""
        among, weights = self._among_labels[np.ix_(shown, shown)], known.sum(axis=1)
        among += np.diag(_LABEL_NOISE * among.diagonal().mean() / weights)
        targets = known / weights[:, None] - known.sum(axis=0) / weights.sum()
        factor = linalg.cho_factor(among.T, lower=True, overwrite_a=True, check_finite=False)
        sources = linalg.cho_solve(factor, targets.astype(among.dtype), check_finite=False)
        return _even_rows(self._carried(shown, sources))

    @functools.cached_property
    def _among_labels(self) -> Float[Array, "labels labels"]:
        return self.links.astype(self.green.dtype) @ self.green

    def _carried(self, shown: Mask, sources: Float[Array, "shown classes"]) -> Scores:
        at_labels = np.zeros((len(shown), sources.shape[1]), self.green.dtype)
        at_labels[shown] = sources
        return (self.green @ at_labels).astype(float)

    def _discriminant(self, shown: Mask, known: Array, anchor: Scores) -> Scores:
        """Gaussian classes of one covariance, fitted again and again to their own guesses.

        Poisson learning has a say in each round, or the classes would drift to the largest clumps.
        """
        x, guesses = np.r_[self.nodes, self.x[shown]], softmax(2 * _ANCHOR * anchor, axis=1)
        walk = sparse.diags_array(1 / _degrees(self.graph)) @ self.graph.edges
        for _ in range(_ROUNDS):
            shares = np.r_[guesses, known]
            sizes = shares.sum(axis=0)
            means = shares.T @ x / sizes[:, None]
            within = (x.T * shares.sum(axis=1)) @ x - (means.T * sizes) @ means
            slopes = np.linalg.solve(shrunk(within / sizes.sum(), _SHRINKAGE), means.T)
            logits = self.nodes @ slopes - np.sum(means.T * slopes, axis=0) / 2
            guesses = own = softmax(logits + _ANCHOR * anchor, axis=1)
            for _ in range(_SMOOTHING_STEPS):
                guesses = (1 - _SMOOTHING) * own + _SMOOTHING * (walk @ guesses)
        return guesses - 1 / guesses.shape[1]

    def _linear(self, shown: Mask, known: Array) -> Float[Array, "inputs classes"]:
        """Ridge regression in which each class has the same weight."""
        x, weights = (
            self.x[shown],
            (known / known.sum(axis=0)).sum(axis=1) * known.sum(axis=0).mean(),
        )
        centre = weights @ x / weights.sum()
        weighted = (x - centre).T * weights
        gram = weighted @ (x - centre) + _RIDGE * np.eye(len(centre))
        slopes = np.linalg.solve(gram, weighted @ (known > 0))
        return self._of_unit_size(np.r_[slopes, -centre[None] @ slopes])

    def _nearest_mean(self, shown: Mask, known: Array) -> Float[Array, "inputs classes"]:
        """Minus half the squared distance to each class's mean, less its average over them."""
        means = self.x[shown].T @ known / known.sum(axis=0)
        slopes = np.r_[means, -np.sum(means**2, axis=0, keepdims=True) / 2]
        return self._of_unit_size(slopes - slopes.mean(axis=1, keepdims=True))

    def _of_unit_size(self, slopes: Array) -> Float[Array, "inputs classes"]:
        scores = self.nodes @ slopes[:-1] + slopes[-1]
        return slopes / max(np.sqrt(np.mean(np.sum(scores**2, axis=1))), 1e-12)


def _degrees(graph: NeighbourGraph) -> Float[Array, " nodes"]:
    return graph.edges.sum(axis=1) + 1e-6


def _even_rows(scores: Scores) -> Scores:
    """Near a length of one. The rows on which the labels have least hold stay short."""
    lengths = np.linalg.norm(scores, axis=1, keepdims=True)
    return scores / (lengths + _SOFT * np.median(lengths) + 1e-30) * (1 + _SOFT)

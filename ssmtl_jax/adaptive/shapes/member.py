"""Fits the experts to a model's labels, and joins them into one member. On the host."""

import dataclasses

import numpy as np
from jaxtyping import Float

from ssmtl_jax._core.arrays import thinned
from ssmtl_jax._core.shapes import Array, Mask
from ssmtl_jax.adaptive.inputs.training import TrainingSet
from ssmtl_jax.adaptive.shapes.experts import Experts
from ssmtl_jax.adaptive.shapes.posterior import ShapePosterior
from ssmtl_jax.adaptive.shapes.stacking import Stack, fit_stack
from ssmtl_jax.features.geometry import Geometry
from ssmtl_jax.features.manifold import MAX_NODES
from ssmtl_jax.features.neighbour_graph import NeighbourGraph, fit_neighbour_graph

_MOST_LABELS = 4096
_FEWEST_NODES = 100
_WITHOUT_LABELS = -6.0  # the logit of a class that has none


@dataclasses.dataclass(frozen=True)
class ShapeMember:
    """One rule for all tasks.

    Attributes:
        strengths: Each expert's factor in the sum of logits.
        weight: Its share in the average. The additive members share the rest.
    """

    posterior: ShapePosterior
    strengths: Float[Array, " experts"]
    weight: float

    def on_labels(self, training: TrainingSet, shown: Mask | bool = True) -> "ShapeMember":
        """With the same graph and strengths."""
        experts = _experts(training, self.posterior.graph, shown)
        posterior = _joined(training, experts, self.strengths)
        return dataclasses.replace(self, posterior=posterior)


def find_geometry(training: TrainingSet) -> Geometry | None:
    """The table's, if it has one and its target is plain classes under the default model."""
    recipe, labeled, features = training.recipe, training.labeled, training.prepared.features
    is_plain = recipe.target == "classes" and recipe.ranks is None and labeled.outputs is None
    is_default = recipe.family is None and recipe.has_default_terms and not recipe.terms
    if not (is_plain and is_default) or features.has_views or labeled.num_rows > _MOST_LABELS:
        return None
    return next((one for one in features.views[0].encoders if isinstance(one, Geometry)), None)


def fit_shapes(
    training: TrainingSet, geometry: Geometry, shown: Mask | bool = True
) -> tuple[ShapeMember, Stack] | None:
    """Its weight is still to be found. None if there are too few rows, or labels of one class."""
    sample, features = training.prepared.sample, training.prepared.features.of_inputs()
    sample = sample.subset(thinned(np.arange(sample.num_rows), MAX_NODES))
    components = features(features.encode(sample.features))[0]["components"]
    # Duplicates would fill one another's lists of neighbours.
    nodes = np.unique(
        components[:, : len(geometry.variances)].astype(training.encoding.dtype), axis=0
    )
    if len(nodes) < _FEWEST_NODES:
        return None
    experts = _experts(training, fit_neighbour_graph(nodes, geometry.has_words), shown)
    if len(experts.classes) < 2:
        return None
    stack = fit_stack(experts)
    return ShapeMember(_joined(training, experts, stack.strengths), stack.strengths, 1.0), stack


def _experts(training: TrainingSet, graph: NeighbourGraph, shown: Mask | bool) -> Experts:
    labeled, x = training.weighed, training.rows.features["components"]
    used = (labeled.weights_or_ones > 0) & shown
    x = x[used, : graph.nodes.shape[1]].astype(float)
    return Experts(graph, x, labeled.labels[used], labeled.weights_or_ones[used])


def _joined(training: TrainingSet, experts: Experts, strengths: Array) -> ShapePosterior:
    at_nodes, slopes = (np.tensordot(strengths, part, 1) for part in experts.opinions())
    count = training.targets.class_counts[0]
    placing = np.eye(count)[experts.classes]
    at_nodes, slopes = at_nodes @ placing, slopes @ placing
    slopes[-1, ~placing.any(axis=0)] = _WITHOUT_LABELS
    if count == 2:
        at_nodes, slopes = np.diff(at_nodes), np.diff(slopes)
    slopes[-1] -= training.targets.base[0]  # The predictor adds it to every voter.
    dtype = training.encoding.dtype
    return ShapePosterior(experts.graph, at_nodes.astype(dtype), slopes.astype(dtype))

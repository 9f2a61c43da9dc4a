"""Has scikit-learn grow trees, and reads them into a `Forest`. On the host."""

import dataclasses
import warnings
from typing import Any, NamedTuple, Protocol, Self

import joblib
import numpy as np
from jaxtyping import Float
from scipy.special import logit

from ssmtl_jax._core.arrays import bucket, pad_to
from ssmtl_jax._core.shapes import Array, Column, Mask
from ssmtl_jax.adaptive.members.folds import Folds
from ssmtl_jax.adaptive.members.trees.forest import Forest, Inputs, Outputs

_TIE = 1e-4  # A threshold can equal an input, which rounding must not move to its other side.
_RATE = 0.06
_MOST_ROUNDS = 800
_PATIENCE = 30
_MOST_NODES_A_TREE = 8192
_EVEN_SHARE = 0.01  # of the labels' mean in each leaf, so that no class or count has no chance


class Sample(NamedTuple):
    """Labels as trees learn them.

    Attributes:
        y: A column, or each class's indicator.
        loss: "squared_error", "poisson" or "log_loss".
    """

    x: Inputs
    y: Outputs
    weights: Column
    loss: str

    def subset(self, kept: Mask) -> "Sample":
        kept = kept & (self.weights > 0)
        return Sample(self.x[kept], self.y[kept], self.weights[kept], self.loss)


class Grower(Protocol):
    @property
    def name(self) -> str: ...

    def link(self, means: Array, loss: str) -> Array:
        """What its trees add up to where a label has those means."""

    def grow(self, sample: Sample) -> Forest: ...

    def tried(self, sample: Sample, folds: Folds) -> tuple[Self, Outputs, Forest | None]:
        """As tuned; its output for each label that is held out; and any trees of all labels."""


@dataclasses.dataclass(frozen=True)
class Boosting:
    """Histogram gradient boosting. `rounds` is found by stopping early."""

    rounds: int = _MOST_ROUNDS

    name = "boosted trees"

    def link(self, means: Array, loss: str) -> Array:
        if loss == "squared_error":
            return means
        return logit(means.clip(1e-7, 1 - 1e-7)) if loss == "log_loss" else np.log(means + 1e-30)

    def grow(self, sample: Sample) -> Forest:
        return read_boosted(self._fitted(sample, stops_early=False), sample)

    def tried(self, sample: Sample, folds: Folds) -> tuple[Self, Outputs, Forest | None]:
        outputs, grower = np.zeros(sample.y.shape), self
        for is_out, shown in folds:
            model = grower._fitted(sample.subset(shown), stops_early=grower is self)
            if grower is self:
                grower = dataclasses.replace(self, rounds=model.n_iter_)
            predict = model.decision_function if sample.loss == "log_loss" else model.predict
            found = predict(sample.x[is_out]).reshape(is_out.sum(), -1)
            outputs[is_out] = found if sample.loss == "log_loss" else self.link(found, sample.loss)
        return grower, outputs, None

    def _fitted(self, sample: Sample, stops_early: bool) -> Any:
        from sklearn import ensemble

        x, y, weights, loss = sample
        options = {
            "learning_rate": _RATE,
            "max_iter": self.rounds,
            "max_leaf_nodes": int(np.clip(len(x) // 128, 8, 48)),
            "max_depth": 10,
            "min_samples_leaf": 10,
            "l2_regularization": 1.0,
            "max_features": 0.5,
            "early_stopping": stops_early,
            "n_iter_no_change": _PATIENCE,
            "random_state": 0,
        }
        # Poisson's curvature is in the labels' units, and the penalties must not depend on those.
        weights = weights / np.mean(weights * y[:, 0] if loss == "poisson" else weights)
        weights = None if (weights == 1).all() else weights
        if loss != "log_loss":
            return ensemble.HistGradientBoostingRegressor(loss, **options).fit(x, y[:, 0], weights)
        classes = y.argmax(axis=1) if y.shape[1] > 1 else y[:, 0]
        return ensemble.HistGradientBoostingClassifier(**options).fit(x, classes, weights)


@dataclasses.dataclass(frozen=True)
class ExtraTrees:
    """Each tree sees a bootstrap sample, so the others predict a label without having seen it."""

    count: int = 128

    name = "extra trees"

    def link(self, means: Array, loss: str) -> Array:
        return means

    def grow(self, sample: Sample) -> Forest:
        return read_averaged(self._fitted(sample, is_scored=False), sample)

    def tried(self, sample: Sample, folds: Folds) -> tuple[Self, Outputs, Forest | None]:
        is_used, outputs = folds.is_usable & (sample.weights > 0), np.zeros(sample.y.shape)
        model = self._fitted(used := sample.subset(is_used), is_scored=True)
        outputs[is_used] = model.oob_prediction_.reshape(used.y.shape)
        forest = read_averaged(model, used) if folds.is_usable.all() else None
        return self, _evened(outputs, used), forest

    def _fitted(self, sample: Sample, is_scored: bool) -> Any:
        x, y, weights, _ = sample
        leaf = max(5, len(x) // _MOST_NODES_A_TREE + 1)
        options = {"min_samples_leaf": leaf, "max_depth": 32, "n_jobs": -1, "random_state": 0}
        model = self._model(x.shape[1]).set_params(bootstrap=True, oob_score=is_scored, **options)
        # With few trees, a rare label is in every sample. It then counts as predicted badly.
        with warnings.catch_warnings(), joblib.parallel_config("threading"):
            warnings.filterwarnings("ignore", "Some inputs do not have OOB scores")
            return model.fit(x, y if y.shape[1] > 1 else y[:, 0], weights / weights.mean())

    def _model(self, num_inputs: int) -> Any:
        from sklearn.ensemble import ExtraTreesRegressor

        return ExtraTreesRegressor(self.count, max_features=0.5)


class SmallForest(ExtraTrees):
    """It seeks the best thresholds, as boosting does, so shows cheaply whether that would help."""

    def _model(self, num_inputs: int) -> Any:
        from sklearn.ensemble import RandomForestRegressor

        return RandomForestRegressor(24, max_features=min(num_inputs, 12))


class _Tree(NamedTuple):
    inputs: Array
    thresholds: Array
    left: Array
    right: Array
    is_leaf: Mask
    values: Float[Array, "nodes k"]
    depth: int


def read_boosted(model: Any, sample: Sample) -> Forest:
    """Scikit-learn has no public way to these trees, so a test holds this to its predictions."""
    trees, each = [], np.eye(sample.y.shape[1])
    for predictors in model._predictors:
        for own, predictor in zip(each, predictors, strict=True):
            nodes = predictor.nodes
            splits = nodes["feature_idx"], nodes["num_threshold"], nodes["left"], nodes["right"]
            values = np.outer(nodes["value"], own)
            trees.append(_Tree(*splits, nodes["is_leaf"] > 0, values, nodes["depth"].max()))
    return _joined(trees, np.ravel(model._baseline_prediction), sample.x.dtype, _TIE)


def read_averaged(model: Any, sample: Sample) -> Forest:
    trees = []
    for tree in (estimator.tree_ for estimator in model.estimators_):
        splits = tree.feature, tree.threshold, tree.children_left, tree.children_right
        values = _evened(tree.value[..., 0], sample) / len(model.estimators_)
        trees.append(_Tree(*splits, tree.children_left < 0, values, tree.max_depth))
    return _joined(trees, np.zeros(sample.y.shape[1]), sample.x.dtype, 0.0)


def _evened(means: Outputs, sample: Sample) -> Outputs:
    return means + _EVEN_SHARE * (np.average(sample.y, 0, sample.weights) - means)


def _joined(trees: list[_Tree], base: Array, dtype: np.dtype, tie: float) -> Forest:
    """Padded with leaves of no value, so that forests of like sizes share a compilation."""
    sizes = np.array([len(tree.values) for tree in trees])
    roots, count = np.cumsum(sizes) - sizes, sizes.sum()
    inputs, thresholds, left, right, is_leaf, values = map(
        np.concatenate, [*zip(*trees, strict=True)][:-1]
    )
    children = np.c_[left, right] + np.repeat(roots, sizes)[:, None]
    children = np.where(is_leaf[:, None], np.arange(count)[:, None], children)
    size = bucket(count + 1, 4096)
    return Forest(
        roots=pad_to(roots, bucket(len(roots), 64), value=count).astype(np.int32),
        inputs=pad_to(inputs * ~is_leaf, size).astype(np.int32),
        thresholds=pad_to(thresholds + tie, size).astype(dtype),
        children=pad_to(children, size, value=count).astype(np.int32),
        values=pad_to(values, size).astype(dtype),
        base=base.astype(dtype),
        depth=np.int32(max(tree.depth for tree in trees)),
    )

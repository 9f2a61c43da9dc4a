"""How far rows lie from all labeled ones, in the columns that the model uses."""

import numpy as np

from ssmtl_jax._core.arrays import row_blocks, thinned
from ssmtl_jax._core.neighbours import nearest_neighbours
from ssmtl_jax._core.shapes import Column, Table
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.features.table import side_by_side

_MOST_LABELED = 4096
_LEAST_USUAL = 0.4  # in standard deviations, for tables whose rows repeat


def remoteness(model: AdaptiveModel, table: Table) -> Column:
    """Each row's distance to the nearest labeled one, over that which 99% of those are within."""
    covariance, labeled = model.processes[0][1].covariance, model.labeled
    relevance = 1e-12 * covariance.sources.relevance + sum(
        variances.sum() * weights
        for term, variances, weights in zip(
            covariance.terms,
            covariance.variances,
            np.asarray(covariance.column_weights),
            strict=True,
        )
        if term.block in covariance.sources.features
    )
    weights = (relevance / np.sum(relevance))[covariance.sources.features["scores"]]
    features = model.training.encoding.features

    def placed(rows: Table) -> np.ndarray:
        scores = side_by_side(features(features.encode(rows)))["scores"]
        return scores * np.sqrt(weights[: scores.shape[1]])

    known = placed(labeled.features[thinned(labeled.order, _MOST_LABELED)])
    among_labeled = nearest_neighbours(known, known, min(2, len(known)))[0][:, -1]
    usual = max(np.sqrt(np.quantile(among_labeled, 0.99)), _LEAST_USUAL)
    blocks = row_blocks(table.shape[0], 1024)
    squares = [nearest_neighbours(known, placed(table[rows]), 1)[0][:, 0] for rows in blocks]
    return np.sqrt(np.concatenate(squares)) / usual

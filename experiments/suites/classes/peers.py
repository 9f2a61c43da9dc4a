"""Each peer maps prepared rows, and the numbers and classes of the labeled ones, to classes."""

import functools
from collections.abc import Callable

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

_NEIGHBOURS = 10


def logistic(x: np.ndarray, labeled: np.ndarray, y: np.ndarray) -> np.ndarray:
    return LogisticRegression(C=10, max_iter=1000).fit(x[labeled], y).predict(x)


def soft_k_means(x: np.ndarray, labeled: np.ndarray, y: np.ndarray) -> np.ndarray:
    known = np.eye(y.max() + 1)[y]
    centres = normalize(known.T @ x[labeled])
    for _ in range(10):
        shares = softmax(20 * x @ centres.T, axis=1)
        shares[labeled] = known
        centres = normalize(shares.T @ x)
    return (x @ centres.T).argmax(axis=1)


def _graph_learning(name: str, x: np.ndarray, labeled: np.ndarray, y: np.ndarray) -> np.ndarray:
    import graphlearning

    distances, nearest = NearestNeighbors(n_neighbors=_NEIGHBOURS + 1).fit(x).kneighbors(x)
    # Duplicate rows would otherwise give a bandwidth of zero.
    graph = graphlearning.weightmatrix.knn(None, _NEIGHBOURS, knn_data=(nearest, distances + 1e-9))
    # On a graph in several parts, Poisson learning's default solver has no solution to reach.
    is_split = name == "poisson" and connected_components(graph)[0] > 1
    options = {"solver": "gradient_descent"} if is_split else {}
    return getattr(graphlearning.ssl, name)(graph, **options).fit_predict(labeled, y)


PEERS: dict[str, Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]] = {
    "logistic": logistic,
    "k-means": soft_k_means,
    "Laplace": functools.partial(_graph_learning, "laplace"),
    "Poisson": functools.partial(_graph_learning, "poisson"),
}

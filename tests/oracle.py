"""The first paper's equations in float64, one loop for each index. It shares no code with ours."""

import numpy as np
from scipy import optimize, stats
from scipy.special import expit


def walk(x, beta=1 / 3, steps=None):
    n = len(x)
    w = np.zeros((n, n))
    for i in range(n):
        distances = [np.linalg.norm(x[i] - x[j]) for j in range(n)]
        sigma = beta * min([d for d in distances if d > 0], default=1.0)
        for j in range(n):
            w[i, j] = np.exp(-(distances[j] ** 2) / (2 * sigma**2))
    a = w / w.sum(axis=1, keepdims=True)
    b = np.eye(n)
    for _ in range(max(n // 2, 1) if steps is None else steps):
        b = b @ a
    return b


def log_likelihood(theta, problem):
    """`problem` holds (features, walk, labels in -1, 0, +1) for each task; 0 is no label."""
    total = 0.0
    for own, (phi, b, y) in zip(theta, problem, strict=True):
        for i in np.flatnonzero(y):
            total += np.log(np.sum(b[i] * expit(y[i] * (phi @ own))))
    return total


def soft_dp_terms(theta, alpha, v, eta):
    count = len(theta)
    v, eta = np.broadcast_to(v, count), np.broadcast_to(eta, (count, count))
    terms = np.zeros((count, count))
    for m in range(count):
        terms[m, m] = alpha * stats.norm.pdf(theta[m], 0, v[m]).prod()
        for earlier in range(m):
            terms[m, earlier] = stats.norm.pdf(theta[m], theta[earlier], eta[m, earlier]).prod()
    return terms


def log_soft_dp(theta, alpha=0.3, v=1.0, eta=1.0):
    terms = soft_dp_terms(theta, alpha, v, eta)
    return sum(np.log(terms[m].sum() / (alpha + m)) for m in range(len(theta)))


def maximize(objective, shape):
    """A quasi-Newton search on central differences."""
    found = optimize.minimize(
        lambda flat: -objective(flat.reshape(shape)),
        np.zeros(np.prod(shape)),
        jac="3-point",
        options={"gtol": 1e-7},
    )
    return found.x.reshape(shape)


def auc(scores, labels):
    pairs = [(p > n) + (p == n) / 2 for p in scores[labels] for n in scores[~labels]]
    return np.mean(pairs) if pairs else np.nan

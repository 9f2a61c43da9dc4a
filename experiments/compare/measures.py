"""Whether a method is right about its own doubt."""

import numpy as np
from numpy.typing import ArrayLike

COVERAGE, CALIBRATION = "coverage", "calibration error"


def coverage(low: ArrayLike, high: ArrayLike, truth: np.ndarray) -> dict[str, float]:
    """The share of `truth` that lies in its 90% interval, ends included."""
    return {COVERAGE: float(np.mean((low <= truth) & (truth <= high)))}


def calibration(chances: np.ndarray, classes: np.ndarray) -> dict[str, float]:
    """The mean gap between a class's probability and its frequency, in ten equal bins.

    Args:
        chances: (rows, classes), or (rows,) for the second of two.
        classes: (rows,), numbered from zero.
    """
    chances = np.c_[1 - chances, chances] if chances.ndim == 1 else chances
    gaps = chances - np.eye(chances.shape[1])[classes.astype(int)]
    ranked = np.take_along_axis(gaps, chances.argsort(axis=0), axis=0)
    means = [part.mean(axis=0) for part in np.array_split(ranked, 10)]
    return {CALIBRATION: float(np.mean(np.abs(means)))}

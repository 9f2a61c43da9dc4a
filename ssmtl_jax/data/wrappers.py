"""Stops those of scikit-learn's wrappers that take the marker of unlabeled rows for a class.

They would shift our columns of probabilities, or recode the marker before we see it, and they tell
the estimator within them nothing. So this asks which of them is running, by its public name, and
then judges by the labels that arrive.
"""

import inspect
import traceback
from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.data.columns import as_column
from ssmtl_jax.data.matrices import is_matrix
from ssmtl_jax.data.targets import is_auto, marked_entries

_COUNTS_CLASSES = {
    "BaseBagging": "BaggingClassifier",
    "CalibratedClassifierCV": "CalibratedClassifierCV",
    "StackingClassifier": "StackingClassifier",
    "VotingClassifier": "VotingClassifier",
    "cross_val_predict": "cross_val_predict",
}


def refuse_wrapper_that_counts_marker(y: Any, unlabeled: Any) -> None:
    """For the classes `y` that a fit or a split is given."""
    if y is None or (wrapper := _running_wrapper()) is None or is_matrix(y):
        return
    column = as_column(y, "y")
    is_marked = marked_entries(column, unlabeled).any()
    # `cross_val_predict` passes markers on only where it counts no classes.
    if wrapper != "cross_val_predict" if is_marked else _may_be_recoded(column, unlabeled, wrapper):
        raise ValueError(
            f"scikit-learn's {wrapper} takes the marker of unlabeled rows for a class. Fit our "
            "estimator first, and pass it FrozenEstimator(model) and labeled rows only. For "
            "out-of-fold predictions, use ssmtl_jax.model_selection.task_cross_val_predict. If "
            "every row has a label, pass unlabeled=None."
        )


def _running_wrapper() -> str | None:
    """The outermost, since one may call another."""
    stack = traceback.walk_stack(inspect.currentframe())
    codes = [frame.f_code for frame, _ in stack if "sklearn" in frame.f_code.co_filename]
    names = (code.co_qualname.partition(".")[0] for code in reversed(codes))
    return next((_COUNTS_CLASSES[name] for name in names if name in _COUNTS_CLASSES), None)


def _may_be_recoded(column: Column, unlabeled: Any, wrapper: str) -> bool:
    """Whether these are the codes 0, 1, ..., of which one may stand for the marker."""
    if unlabeled is None or column.dtype.kind != "i":
        return False
    codes, counts = np.unique(column, return_counts=True)
    if len(codes) < 3 or not np.array_equal(codes, range(len(codes))):
        return False
    # NaN gets the last code, and most rows have no label. Only one wrapper lets NaN through.
    return not is_auto(unlabeled) or (
        wrapper == "cross_val_predict" and 2 * counts[-1] > len(column)
    )

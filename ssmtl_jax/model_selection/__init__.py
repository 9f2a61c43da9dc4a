"""Cross-validation for tasks with few labels: hide labels, keep rows, and score task by task."""

from ssmtl_jax._scoring import TaskScorer, task_scorer
from ssmtl_jax.model_selection.folds import TaskKFold
from ssmtl_jax.model_selection.forward import ForwardKFold
from ssmtl_jax.model_selection.validation import (
    learning_curves,
    task_cross_val_predict,
    task_cross_val_score,
)

__all__ = [
    "ForwardKFold",
    "TaskKFold",
    "TaskScorer",
    "learning_curves",
    "task_cross_val_predict",
    "task_cross_val_score",
    "task_scorer",
]

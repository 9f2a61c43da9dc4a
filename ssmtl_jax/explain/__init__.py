"""What a fitted adaptive estimator has learnt, and how far to trust it. All on the host.

Each answer is a `Table` in the user's names and units, with intervals and a `plot` method.
"""

from ssmtl_jax._display.table import Table
from ssmtl_jax.explain.columns import breakdown, effect, importances
from ssmtl_jax.explain.group_estimates import GroupEstimates
from ssmtl_jax.explain.groups import group_means
from ssmtl_jax.explain.slopes import contrasts, slopes
from ssmtl_jax.explain.tasks import related_tasks, task_offsets
from ssmtl_jax.explain.trust import Report, report
from ssmtl_jax.explain.variances import variances

__all__ = [
    "GroupEstimates",
    "Report",
    "Table",
    "breakdown",
    "contrasts",
    "effect",
    "group_means",
    "importances",
    "related_tasks",
    "report",
    "slopes",
    "task_offsets",
    "variances",
]

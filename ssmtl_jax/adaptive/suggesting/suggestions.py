"""Which rows to label next."""

from typing import Any

import numpy as np
from jaxtyping import Int

from ssmtl_jax._core.shapes import Array, Positions
from ssmtl_jax.adaptive.ensemble import AdaptiveModel, with_fitted_classes
from ssmtl_jax.adaptive.predicting.predictions import expectations
from ssmtl_jax.adaptive.predicting.queries import Query
from ssmtl_jax.adaptive.suggesting.batches import Request, choose_cells, held_cells
from ssmtl_jax.adaptive.suggesting.beliefs import AfterLabels, BeforeLabels
from ssmtl_jax.adaptive.suggesting.goals import Goal, Highest, Means, Predictions
from ssmtl_jax.data.settings import check_choice, read_selection
from ssmtl_jax.data.tasks import Tasks

GOALS = "predictions", "highest", "lowest", "means"


def suggest(
    model: AdaptiveModel,
    tasks: Tasks,
    count: int = 1,
    *,
    per_task: bool = False,
    exclude: Any = None,
    return_gain: bool = False,
    goal: str = "predictions",
    of_class: Any = None,
    groups: Positions | None = None,
) -> Any:
    """The row numbers in `tasks` whose labels should serve the `goal` most, the best first.

    Each pick lowers the worth of the rows that it resembles, in related tasks too, so a batch is
    diverse. Rows that have a label in `tasks`, or in the model, are never picked.
    The model knows its rows as `update` does. One that only equals a labeled row may be
    another, so is picked if too few others are left. Before there are labels to learn from, the
    prior chooses, so the rows spread over the tasks and the columns. On the host.

    Args:
        model: From `fit` or `update`.
        tasks: The rows to choose from, of fitted or new tasks.
        count: How many to pick, or all that are left if they are fewer.
        per_task: Whether `count` is for each task, and not one budget for all.
        exclude: Rows not to pick, as positions or a mask. For a label matrix, cells too.
        return_gain: Whether to also return each pick's gain.
        goal: "predictions" cuts the variance of all rows' predictions, and "means" that of the
            groups' means. A gain is the share of it that a label is expected to take away.
            "highest" and "lowest" seek such labels. A gain is the label that is expected, or the
            class's probability. Before there are labels to learn from, they act as "predictions".
        of_class: The class that those three goals are about. Of two, the default is the second.
        groups: For "means", each row's group as a number from zero. By default it is its task.
    """
    check_choice("goal", goal, GOALS)
    if of_class is not None and goal == "predictions":
        raise ValueError('of_class is for the goals "highest", "lowest" and "means".')
    if groups is not None and goal != "means":
        raise ValueError('Groups are for the goal "means".')
    is_excluded = read_selection(exclude, "exclude", tasks.num_rows, model.labeled.num_outputs)
    query = Query(model, with_fitted_classes(model, tasks))
    request = Request(_read_goal(query, goal, of_class, groups), count, per_task)
    picked, gains = choose_cells(model.training.ledger, query.tasks, request, is_excluded)
    if tasks.outputs is not None:
        picked = np.column_stack(np.divmod(picked, tasks.num_outputs))
    return (picked, gains) if return_gain else picked


def _read_goal(query: Query, name: str, of_class: Any, groups: Positions | None) -> Goal:
    model, tasks, width = query.model, query.tasks, query.num_outputs
    is_trained = bool(model.candidates)
    positions = _positions(model, of_class) if is_trained and name != "predictions" else None
    beliefs = AfterLabels(query, positions) if is_trained else BeforeLabels(query)
    if name == "means":
        group = np.unique_inverse(tasks.index if groups is None else groups)[1]
        is_open = ~(tasks.has_label | held_cells(model.training.ledger, tasks)[0])
        return Means(beliefs, np.ravel(width * group[:, None] + np.arange(width)), is_open.ravel())
    if positions is None:
        return Predictions(beliefs)
    expected = expectations(query)[:, np.arange(width), positions].ravel()
    return Highest(beliefs, expected, 1 if name == "highest" else -1)


def _positions(model: AdaptiveModel, of_class: Any) -> Int[Array, " outputs"]:
    """Of that class among each output's, or zeros for numbers."""
    labeled, found = model.labeled, []
    if labeled.classes is None:
        if of_class is not None:
            raise ValueError("of_class is for a classifier, and this model predicts numbers.")
        return np.zeros(labeled.num_outputs, int)
    for names in (own.tolist() for own in labeled.output_classes):
        if of_class not in names and not (of_class is None and len(names) == 2):
            raise ValueError(
                f"For this goal, of_class must be one of {names[:30]}, not {of_class!r}."
            )
        found.append(1 if of_class is None else names.index(of_class))
    return np.array(found)

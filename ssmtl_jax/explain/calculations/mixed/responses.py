"""One output's labels with the likelihood that a mixed model gives them."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.adaptive import additive
from ssmtl_jax.adaptive.additive import families
from ssmtl_jax.adaptive.ensemble import AdaptiveModel
from ssmtl_jax.adaptive.inputs.likelihoods import Coding
from ssmtl_jax.adaptive.inputs.targets import Targets, possible_targets, stacked_targets
from ssmtl_jax.data.tasks import Tasks
from ssmtl_jax.explain.calculations.contrasts import Quantity

SCALES = "response", "link"

_LEAST_SHARE = 0.005  # which stands for none, and so has log odds


class Response(NamedTuple):
    """Attributes:
    labeled: With the labels that `targets` takes. A row without one has no weight.
    position: Of the class whose probability is the response.
    link: "log odds", "logarithm", or "" if there is none.
    on_link: How the answer is found on the link's scale: as the "latent" value, as the "log"
        of the mean, or as the "mean" of labels that are on it already.
    """

    labeled: Tasks
    targets: Targets
    position: int = 0
    link: str = ""
    on_link: str = "mean"


def read_response(model: AdaptiveModel, quantity: Quantity, scale: str) -> Response:
    """A number is fitted as it is, so that its mean effect holds whatever its distribution."""
    training = model.training
    labeled, recipe = training.weighed.output(quantity.output), training.recipe
    if labeled.classes is not None:
        return _of_classes(labeled, recipe, quantity)
    leader = model.processes[0][1]
    name, is_own = leader.problem.targets.name, recipe.family is not None
    if recipe.target == "count" or labeled.further_parts is not None or is_own:
        targets = _for_one_output(model, labeled, "count" if recipe.target == "count" else name)
        if targets.family.num_latents == 1 or labeled.further_parts is not None:
            link = "" if is_own else _link(targets.name)
            on_link = (
                "latent" if targets.name in ("count", "binomial") else "log" if link else "mean"
            )
            return Response(labeled, targets, 0, link, on_link)
    link = "" if is_own else _link(name)
    if scale == "link" and link:
        labeled = dataclasses.replace(labeled, labels=_on_link(labeled.labels, link))
    # A mean has all labels in it, unless the user says otherwise or one is wild.
    has_gross_errors = "robust" in training.possible_targets()[0].name
    return Response(labeled, _normal(labeled, has_gross_errors), 0, link)


def _of_classes(labeled: Tasks, recipe: Any, quantity: Quantity) -> Response:
    """Ordered ones share their log odds. Any other is set against the rest."""
    ranks, position = recipe.ranks and recipe.ranks[quantity.output :][:1], quantity.position
    if not ranks or len(labeled.classes) == 2:
        labels = np.where(labeled.labeled, labeled.labels == position, labeled.blank)
        labeled = dataclasses.replace(labeled, labels=labels, classes=np.arange(2))
        ranks, position = None, 1
    recipe = dataclasses.replace(recipe, ranks=ranks, family=None)
    (targets,) = possible_targets(recipe, labeled, 1, False)
    return Response(labeled, targets, position, "log odds", "latent")


def _for_one_output(model: AdaptiveModel, labeled: Tasks, name: str) -> Targets:
    """As the model has learnt it, if it has."""
    for _, process in model.processes:
        if process.problem.targets.name == name and model.labeled.outputs is None:
            return dataclasses.replace(process.problem.targets, family=process.family)
    num_tasks = model.training.sources.num_tasks
    return possible_targets(model.training.recipe, labeled, num_tasks, False)[0]


def _link(name: str) -> str:
    kinds = set(name.split(", "))
    if kinds & {"binomial", "share"}:
        return "log odds"
    return "logarithm" if kinds & {"count", "positive"} and "shifted" not in kinds else ""


def _on_link(y: Column, link: str) -> Column:
    if link == "logarithm":
        return np.log(y)
    return logit((y / (1 if np.nanmax(y) <= 1 else 100)).clip(_LEAST_SHARE, 1 - _LEAST_SHARE))


def _normal(labeled: Tasks, has_gross_errors: bool) -> Targets:
    y = labeled.labels[labeled.labeled & (labeled.weights_or_ones > 0)]
    usual = y.clip(*np.quantile(y, [0.05, 0.95])) if has_gross_errors else y
    units = np.tile([[usual.mean()], [usual.std() or 1]], labeled.num_tasks + 1)
    family: additive.Family = families.Standardized(np.zeros(1))
    if has_gross_errors:
        family = families.Robust(families.Standardized(np.zeros(1)))
    return stacked_targets([Coding(family, units=units)], labeled)

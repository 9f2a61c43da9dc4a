"""Gives an estimator from an older file or pickle the fitted attributes of today's."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from ssmtl_jax.columns.table import EXPOSURE, ColumnKinds
from ssmtl_jax.data.tables import find_column
from ssmtl_jax.storage.legacy.second_model import read_model
from ssmtl_jax.storage.plain import Record


def read_attributes(stored: dict[str, Any], read: Callable[[Any], Any]) -> dict[str, Any]:
    """An adaptive model's record lacks its columns' kinds, so takes those of its estimator."""
    model = stored.get("model_")
    attributes = read({name: value for name, value in stored.items() if name != "model_"})
    if "n_features_in_" in attributes:
        attributes["table_kinds_"] = _kinds(attributes)
    if isinstance(model, Record):
        model = read_model(model.fields, read, attributes["table_kinds_"].among_features())
    if "draws_" in attributes:
        own = "sharpness_" if "classes_" in attributes else "target_units_"
        unbounded = {"usual_ranges_": np.array([[-np.inf], [np.inf]])}
        return dict.fromkeys([own, "task_means_"]) | unbounded | attributes
    if model is None:
        return attributes
    return (
        ({"declared_orders_": {}} if "classes_" in attributes else {})
        | attributes
        | {"model_": model}
    )


def _kinds(attributes: dict[str, Any]) -> ColumnKinds:
    width = attributes["n_features_in_"]
    names = list(attributes.get("feature_names_in_", range(width)))
    kinds = attributes.get("table_kinds_")
    if kinds is None:  # Format 1 took numbers only.
        task = attributes.get("task_column")
        return ColumnKinds(
            width, {}, () if task is None else (find_column(task, names, width, ""),)
        )
    if (exposure := attributes.get("exposure_column")) is None:
        return kinds
    return dataclasses.replace(
        kinds, special=kinds.special | {find_column(exposure, names, width, ""): EXPOSURE}
    )

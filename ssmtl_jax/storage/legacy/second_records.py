"""Turns the records of format 2, which files of format 1 become too, into today's objects."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ssmtl_jax._core.shapes import PyTree, Weights
from ssmtl_jax.ssmtl import secants
from ssmtl_jax.ssmtl.updates import Hessians, NewtonState
from ssmtl_jax.storage.plain import Record


def upgrade(record: Record, read: Callable[[Any], Any], schema: Any) -> Any:
    """The object for a `record` of an earlier version than its `schema`'s. `read` reads values."""
    kind, fields = record.kind, record.fields
    if kind == "em_state":
        fields = read(
            {name: value for name, value in fields.items() if name not in ("last_target", "streak")}
        )
        state = schema.read(**fields)
        hessians = Hessians(*fields["hessians"]) if fields["hessians"] else state.update_state
        return dataclasses.replace(state, update_state=newton_state(hessians, state.bound.anchor))
    if kind == "candidate":
        return schema.read(
            **{k: v for k, v in read(fields).items() if k not in ("logits", "loo_log_odds")}
        )
    if kind == "column_kinds":
        from ssmtl_jax.storage.legacy.second_preparation import OLD_KINDS

        special = {column: OLD_KINDS[name] for column, name in fields["special"].items()}
        return schema.read(**fields | {"special": special})
    if kind == "each_output":
        return schema.read(read(fields["stacked"]))
    if kind == "adaptive_model":
        from ssmtl_jax.storage.legacy.second_model import read_model

        return read_model(fields, read, kinds=None)
    if isinstance(fields.get("fitted"), dict):  # An estimator. In NOTAM²'s draws it is an array.
        from ssmtl_jax.storage.legacy import estimators

        attributes = estimators.read_attributes(fields["settings"] | fields["fitted"], read)
        return schema.read({name: attributes[name] for name in fields["settings"]}, attributes)
    return schema.read(**read(fields))  # It only lacks fields that have defaults.


def newton_state(state: PyTree, anchor: Weights) -> PyTree:
    """An update's state in format 1. Newton kept its Hessians or nothing; its momentum starts anew.

    `TaskByTask` kept nothing too, and ignores its state.
    """
    hessians = state if isinstance(state, Hessians) else None
    if hessians or (type(state) is tuple and not state):
        return NewtonState(hessians, secants.no_secants(anchor))
    return state

"""Turns the records of format 3 into today's objects, and hands older ones on."""

import dataclasses
from collections.abc import Callable
from typing import Any

from ssmtl_jax.storage.legacy import second_records
from ssmtl_jax.storage.plain import Record


def upgrade(record: Record, read: Callable[[Any], Any], schema: Any) -> Any:
    """The object for a `record` of an earlier version than its `schema`'s. `read` reads values."""
    kind = record.kind
    if kind in ("config", "label_relatedness", "targets"):  # They have lost fields.
        names = {field.name for field in dataclasses.fields(schema.cls)}
        return schema.read(**read({k: v for k, v in record.fields.items() if k in names}))
    if kind not in ("positive", "count") and (kind, record.version) != ("adaptive_model", 2):
        return second_records.upgrade(record, read, schema)
    from ssmtl_jax.storage.legacy import third_model

    if kind == "adaptive_model":
        shapes = record.fields["shapes"]  # Today a member has no record of its own.
        return third_model.read_model(read(record.fields | {"shapes": shapes and shapes.fields}))
    fields = read(record.fields)
    if kind == "positive":
        return third_model.DampedPositive(**fields)
    if (limits := fields.pop("limits", None)) is None:
        return schema.read(**fields)
    # In a label matrix, each output has a row.
    factor, largest, last_power = limits.T
    return third_model.DampedCount(fields["log_shape"], largest, factor, last_power)

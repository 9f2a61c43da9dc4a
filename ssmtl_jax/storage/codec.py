"""Turns our objects into records and back, wherever they stand in lists and dicts."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ssmtl_jax.storage.plain import LaterRecordError, Record, map_items
from ssmtl_jax.storage.records import Schema

# The modules that have `SCHEMAS`. Each is imported only once those before it have been searched,
# as the later ones load scikit-learn and NumPyro.
_MODULES = (
    "storage.records.shared",
    "storage.records.ssmtl",
    "storage.records.adaptive",
    "estimators.ssmtl",
    "estimators.regressor",
    "estimators.adaptive",
    "storage.records.notam2",
    "estimators.notam2",
)


def schemas() -> Iterator[Schema]:
    for module in _MODULES:
        yield from import_module(f"ssmtl_jax.{module}").SCHEMAS


def to_records(value: Any) -> Any:
    """`value` with a `Record` in place of each of our public objects."""
    if type(value).__module__.startswith("ssmtl_jax."):
        for schema in schemas():
            if type(value) is schema.cls:
                return Record(schema.kind, schema.version, to_records(schema.write(value)))
    return map_items(to_records, value)


def from_records(value: Any) -> Any:
    if not isinstance(value, Record):
        return map_items(from_records, value)
    schema = next((schema for schema in schemas() if schema.kind == value.kind), None)
    if schema is None or value.version > schema.version:
        raise LaterRecordError(f"version {value.version} of the record {value.kind!r}")
    if unknown := value.fields.keys() - inspect.signature(schema.read).parameters.keys():
        raise LaterRecordError(f"the field {unknown.pop()!r} in the record {value.kind!r}")
    return schema.read(**from_records(value.fields))

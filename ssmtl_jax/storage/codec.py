"""Turns our objects into records and back, wherever they stand in lists and dicts."""

import inspect
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from ssmtl_jax.storage.plain import LaterRecordError, Record, map_items
from ssmtl_jax.storage.records import Schema

FORMAT_VERSION = 4
_FORMAT_KEY = "_ssmtl_format"

# The modules that have `SCHEMAS`. Each is imported only once those before it have been searched,
# as the later ones load scikit-learn and NumPyro.
_MODULES = (
    "storage.records.shared",
    "storage.records.ssmtl",
    "storage.records.features",
    "storage.records.additive",
    "storage.records.adaptive",
    "estimators.ssmtl",
    "estimators.regressor",
    "estimators.adaptive",
    "storage.records.notam2",
    "estimators.notam2",
)
_LEGACY_MODULES = (
    "storage.legacy.second_ledger",
    "storage.legacy.first_features",
    "storage.legacy.first_model",
    "storage.legacy.third_model",
)


def schemas(is_legacy: bool = False) -> Iterator[Schema]:
    """What an older model keeps has records of its own, and those are searched first for it."""
    for module in (*_LEGACY_MODULES, *_MODULES) if is_legacy else (*_MODULES, *_LEGACY_MODULES):
        yield from import_module(f"ssmtl_jax.{module}").SCHEMAS


def to_records(value: Any) -> Any:
    """`value` with a `Record` in place of each of our public objects."""
    if (module := type(value).__module__).startswith("ssmtl_jax."):
        for schema in schemas(".legacy." in module):
            if type(value) is schema.cls:
                return Record(schema.kind, schema.version, to_records(schema.write(value)))
    return map_items(to_records, value)


def from_records(value: Any) -> Any:
    if not isinstance(value, Record):
        return map_items(from_records, value)
    schema = next(
        (
            schema
            for schema in schemas(value.kind.startswith(("first_", "old_")))
            if schema.kind == value.kind
        ),
        None,
    )
    if schema is None or value.version > schema.version:
        raise LaterRecordError(f"version {value.version} of the record {value.kind!r}")
    if value.version < schema.version:
        from ssmtl_jax.storage.legacy.third_records import upgrade

        return upgrade(value, from_records, schema)
    if unknown := value.fields.keys() - inspect.signature(schema.read).parameters.keys():
        raise LaterRecordError(f"the field {unknown.pop()!r} in the record {value.kind!r}")
    return schema.read(**from_records(value.fields))


def to_pickled(attributes: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state as records, so that a pickle depends on no private class."""
    return to_records(attributes) | {_FORMAT_KEY: FORMAT_VERSION}


def from_pickled(state: dict[str, Any]) -> dict[str, Any]:
    if _FORMAT_KEY not in state:
        from ssmtl_jax.storage.legacy.estimators import read_attributes

        return read_attributes(state, from_records)
    return from_records({name: value for name, value in state.items() if name != _FORMAT_KEY})

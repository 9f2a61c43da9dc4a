"""How each class is stored. A record lists its fields by name, and names no class."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from ssmtl_jax.storage.plain import LaterRecordError


class Schema(NamedTuple):
    """One kind of record.

    Attributes:
        kind: Its name in files, which never changes.
        cls: The class that it stores.
        write: Gives an object's fields: plain values, or other public objects.
        read: Builds the object from them. A field that was added later has a default.
        version: Raised whenever fields change, so that earlier releases refuse the record.
            `legacy.third_records` reads the earlier versions.
    """

    kind: str
    cls: type
    write: Callable[[Any], dict[str, Any]]
    read: Callable[..., Any]
    version: int = 1


def pick(value: Any, names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names.split()}


def parts(value: Any, names: str) -> tuple:
    return tuple(pick(value, names).values())


def by_attributes(kind: str, cls: type, names: str, version: int = 1) -> Schema:
    """For a class whose stored attributes are its constructor's arguments."""
    return Schema(kind, cls, lambda value: pick(value, names), cls, version)


def by_fields(kind: str, cls: Any) -> Schema:
    """For a dataclass whose fields will never change."""
    return by_attributes(kind, cls, " ".join(field.name for field in dataclasses.fields(cls)))


def for_estimator(kind: str, cls: Any) -> Schema:
    """For an estimator: its settings, and its fitted attributes, whose names end in "_"."""

    def fitted_only(attributes: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if name.endswith("_")}

    def write(model: Any) -> dict[str, Any]:
        fitted = fitted_only(model._stored_attributes())
        return {"settings": model.get_params(deep=False), "fitted": fitted}

    def read(settings: dict[str, Any], fitted: dict[str, Any]) -> Any:
        if unknown := settings.keys() - cls().get_params().keys():
            raise LaterRecordError(f"the setting {unknown.pop()!r} in the record {kind!r}")
        model = cls(**settings)
        vars(model).update(fitted_only(fitted))
        return model

    return Schema(kind, cls, write, read, version=2)

"""What a file can hold: plain values, and records of them."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Record:
    """The stored form of one public object. Pickles name this class, so it must not move."""

    kind: str
    version: int
    fields: dict[str, Any]


class LaterRecordError(ValueError):
    """A later release wrote a record, a version of one or a field that this one does not know."""


def map_items(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` within a list, tuple, set or dict. Any other value is left as it is."""
    if type(value) in (list, tuple, set):
        return type(value)(map(function, value))
    if isinstance(value, dict):
        return {key: function(item) for key, item in value.items()}
    return value

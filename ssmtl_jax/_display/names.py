"""Users' names as text that is safe to show."""

from typing import Any


def printable(name: Any) -> str:
    """With control characters spelt out, so that a name cannot steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(name))


def shortened(name: Any, length: int) -> str:
    text, half = printable(name), length // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"

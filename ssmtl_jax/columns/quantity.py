"""Numbers as people write them: with a unit or a currency, and in their own locale."""

import collections
import dataclasses
import re
import unicodedata
from typing import NamedTuple, Self

import numpy as np

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.columns.base import FEW_LEVELS, Cells, UnreadableCell
from ssmtl_jax.columns.number import Number, plain_number

# One locale for each way of writing 1,234,567.8.
_LOCALES = ("en_US", "de_DE", "de_CH", "en_IN")
_DECIMAL_POINT_CURRENCIES = ("$", "us$", "usd", "£", "gbp", "¥", "₹")
_AMOUNT = re.compile(r"\.?\d(?:[\d.,'’ ]*\d)?")
_UNIT = re.compile(r"[^\W\d_][\w./ ]{0,19}|°\w?|[%‰]|")
_ORDINAL_ENDINGS = {"st", "nd", "rd", "th"}
_MOST_BLANK_WORDS = 3
_SAMPLE = 2000


class _Parts(NamedTuple):
    sign: int
    amount: str
    unit: str


@dataclasses.dataclass(frozen=True)
class Quantity(Number):
    """Such as "55.6 minutes", "R$ 1.234,50" or "56%", which is read as 56.

    Attributes:
        locale: Whose decimal and thousands marks the column has, such as "en_US" or "de_DE". By
            default it is the one that can read every cell.
        unit: The one that all cells have, if any.
        blanks: Words that recur in place of a number, such as "refused".
    """

    locale: str | None = None
    unit: str = ""
    blanks: tuple[str, ...] = ()

    def recognizes(self, cells: Cells) -> bool:
        """If only some of its cells can be read, `settled` then says which cannot."""
        sample = cells.sample(_SAMPLE)
        parts = {text: found for text in sample if (found := _split(text))}
        others = sample.keys() - parts.keys()
        if len(parts) <= len(others) or any(re.match(r"0\d+$", text) for text in parts):
            return False  # Leading zeros mark codes, such as postal ones.
        if sum(bool(re.search(r"\d, \d", text)) for text in sample) > len(sample) / 5:
            return False  # Lists such as "1, 5, 8" are levels too.
        units = {part.unit for part in parts.values()}
        is_marked = any(re.search(r"[.,]", part.amount) for part in parts.values())
        if units & _ORDINAL_ENDINGS or not any(map(_is_amount, parts.values())):
            return False
        if len(units - {""}) > 1 or (len(units) > 1 and len(max(units, key=len)) == 1):
            # Seats such as 12A and 14C are codes. "5 kg" beside "300 g" is a fault to be told of.
            is_lettered = all(len(unit) < 2 for unit in units) and not is_marked
            if is_lettered or len(units) > 4:
                return all(map(_is_currency, units - {""}))
            return len(parts) > FEW_LEVELS
        if len(parts) > FEW_LEVELS:
            # Hundreds of other spellings make it a column of codes, of which some are digits.
            return len(others) <= max(_MOST_BLANK_WORDS, len(parts) / 20)
        # A few levels such as "1", "2" and "3+" are a category, unless under a row of units.
        is_heading = cells.first in others and sample[cells.first] == 1 < len(cells.values) / 10
        return is_marked or is_heading or not others

    def settled(self, cells: Cells) -> Self:
        if cells.values.dtype.kind in "biuf":
            return self
        parts = {text: _split(text) for text in cells.counts}
        words = [text for text, found in parts.items() if found is None]
        recurring = [word for word in words if cells.counts[word] > 2]
        units = collections.Counter(found.unit for found in parts.values() if found and found.unit)
        settled = dataclasses.replace(
            self,
            unit=self.unit or next(iter(dict(units.most_common(1))), ""),
            blanks=self.blanks or tuple(recurring if len(recurring) <= _MOST_BLANK_WORDS else ()),
        )
        return dataclasses.replace(settled, locale=self.locale or settled._only_locale(cells))

    def read(self, cells: Cells) -> Column:
        if cells.values.dtype.kind in "biuf":
            if self.unit == "%" and 0 < np.nanmax(np.abs(cells.values * 1.0), initial=0) <= 1:
                raise ValueError(
                    f"Column {cells.name} held percentages such as '56%' in the fit, but now holds "
                    "numbers up to 1, which may be fractions. Give them as text, as in the fit."
                )
            return cells.values.astype(np.float64)
        locale = self.locale or self._only_locale(cells)
        amounts = {text: self._amount(text, locale) for text in cells.counts}
        return cells.each_row(amounts, f"numbers{f' in {self.unit}' * bool(self.unit)}")

    def _amount(self, text: str, locale: str) -> float | None:
        if text in self.blanks:
            return np.nan
        if (parts := _split(text)) is None:
            return plain_number(text)
        if parts.unit not in ("", self.unit):
            return None
        number = _parse(parts.amount, locale)
        return None if number is None else parts.sign * number

    def _only_locale(self, cells: Cells) -> str:
        """The one that reads most cells. It raises if another reads as many, but differently."""
        marked = [text for text in cells.counts if re.search(r"\d[.,'’ ]\d", text)]
        # Cells of one shape are read by the same locales, so a few of each will do.
        shapes = list({re.sub(r"[1-9]", "1", text): text for text in marked}.values())[:_SAMPLE]
        readings = {name: [self._amount(text, name) for text in shapes] for name in _LOCALES}
        failures = {name: values.count(None) for name, values in readings.items()}
        best, *rivals = (name for name in _LOCALES if failures[name] == min(failures.values()))
        has_comma = any("," in text for text in shapes)
        if self.unit in _DECIMAL_POINT_CURRENCIES or not (has_comma or _is_currency(self.unit)):
            return best
        for rival in rivals:
            for text, first, second in zip(shapes, readings[best], readings[rival], strict=True):
                if None not in (first, second) and first != second:
                    raise UnreadableCell(
                        f"In column {cells.name}, {text!r} may be {first:g} or {second:g}, and no "
                        "cell says which.",
                        "Read the file with decimal= and thousands=, or give the column the kind "
                        f"Quantity(locale={best!r}) or Quantity(locale={rival!r}).",
                    )
        return best


def _split(text: str) -> _Parts | None:
    """One amount, with at most a sign, and a currency before it or a unit after it."""
    if (amount := _AMOUNT.search(text)) is None:
        return None
    before, after = text[: amount.start()].replace("−", "-"), text[amount.end() :].strip()
    is_negative = "-" in before
    if before.startswith("(") and after.endswith(")"):  # as accountants write a loss
        before, after, is_negative = before[1:], after[:-1].strip(), True
    before = before.strip("+- ")
    if before and (after or not _is_currency(before) or re.match(r"[A-Za-z]+-", text)):
        return None
    if not (_UNIT.fullmatch(after) or _is_currency(after)) or re.search(r"\d\d|^[eE]\d", after):
        return None
    unit = (before or after).casefold().rstrip(".")
    return _Parts(
        -1 if is_negative else 1, amount[0], unit.removesuffix("s") if len(unit) > 2 else unit
    )


def _is_currency(text: str) -> bool:
    from babel.numbers import is_currency

    if len(text) > 3 or not text:
        return False
    has_symbol = any(unicodedata.category(letter) == "Sc" for letter in text)
    return (
        has_symbol or text.casefold().rstrip(".") in ("kr", "rs", "zł") or is_currency(text.upper())
    )


def _is_amount(parts: _Parts) -> bool:
    """Unlike a version such as 1.2.3, or a telephone's number."""
    return any(_parse(parts.amount, locale) is not None for locale in _LOCALES)


def _parse(amount: str, locale: str) -> float | None:
    from babel import numbers

    if amount.isdecimal():
        return float(amount)
    # Any locale may group its digits with spaces.
    group = numbers.get_group_symbol(locale)
    amount = amount.replace(" ", group)
    amount = re.sub("['’]", group, amount) if group in "'’" else amount
    try:
        return float(numbers.parse_decimal(amount, locale, strict=True))
    except numbers.NumberFormatError:
        return None

"""Dates and timestamps, as days since 1970 on the local clock."""

import dataclasses
import datetime
import itertools
import re
import warnings
from typing import Any

import numpy as np

from ssmtl_jax._core.shapes import Column
from ssmtl_jax.columns.base import Cells
from ssmtl_jax.columns.index import Index

ISO = "ISO8601"
_QUARTER = "quarter"
_YEAR_FIRST = "%y/%m/%d", "%y-%m-%d", "%y.%m.%d"
# pandas guesses no format for two-digit years, for months alone or for a clock of twelve hours.
_DAYS = (
    *(mark.join(order) for mark in "/-." for order in (["%d", "%m", "%y"], ["%m", "%d", "%y"])),
    *("%d/%m/%Y", "%m/%d/%Y", "%d%b%Y", "%d%b%y", "%d-%b-%Y", "%d-%b-%y", "%d %b %y"),
    *_YEAR_FIRST,
)
_CLOCKS = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_MONTHS = "%b %Y", "%B %Y", "%Y %b", "%b-%Y", "%m/%Y", "%Y/%m", "%YM%m", _QUARTER
_OFFSET = r"(?<=\d)\s?(?:Z|UTC|GMT|[+-]\d\d:?\d\d)$"
_FAR_YEAR = r"(?!1[7-9]|2[01])\d{4}"
_SAMPLE = 200


@dataclasses.dataclass(frozen=True)
class Time(Index):
    """Dates, timestamps and periods, typed or written.

    Attributes:
        format: As `strptime` takes it, such as "%d/%m/%Y". By default it is the one that can read
            every cell. ISO dates are read whatever it is.
        zone: That of the fit's timestamps, into which later ones are converted.
    """

    format: str | None = None
    zone: str | None = None

    def periods(self, times: Column) -> dict[str, float]:
        return {"day": 1.0, "week": 7.0, "year": 365.2425}

    def recognizes(self, cells: Cells) -> bool:
        if cells.values.dtype.kind in "biufcm":
            return False
        if _is_typed(cells):
            return True
        texts = list(cells.sample(_SAMPLE))
        return any(np.isfinite(_days(texts, form)).mean() > 0.9 for form in _formats(texts))

    def settled(self, cells: Cells) -> Any:
        if cells.values.dtype.kind in "iuf" and self.format is None:
            return Index().settled(cells)
        if _is_typed(cells):
            kind = dataclasses.replace(self, zone=self.zone or _zone_name(cells.first))
        else:
            kind = dataclasses.replace(self, format=self.format or _only_format(cells))
        return Index.settled(kind, cells)

    def read(self, cells: Cells) -> Column:
        values = cells.values
        if values.dtype.kind == "M":
            return (values - np.zeros((), values.dtype)) / np.timedelta64(1, "D")
        texts = list(cells.counts)
        days = _days(texts, self.format or ISO, self.zone)
        if np.isnan(days).any():
            # A fit on typed dates has no format, so written ones must leave no doubt.
            other = ISO if self.format else _only_format(cells)
            days = np.where(np.isnan(days), _days(texts, other, self.zone), days)
        found = {
            text: None if np.isnan(day) else day for text, day in zip(texts, days, strict=True)
        }
        return cells.each_row(found, "dates")


def _is_typed(cells: Cells) -> bool:
    is_period = hasattr(cells.first, "start_time")
    return cells.values.dtype.kind == "M" or isinstance(cells.first, datetime.date) or is_period


def _zone_name(moment: Any) -> str | None:
    zone = getattr(moment, "tzinfo", None)
    if zone is None:
        return None
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or moment.strftime("%z")


def _formats(texts: list[str]) -> list[str]:
    """Those that read one of a few of these texts."""
    from pandas.tseries.api import guess_datetime_format

    tried = [text for text in texts[:: len(texts) // 5 + 1] if _may_be_date(text)]
    if not tried:
        return []
    if all(re.match(r"\d{4}-\d\d-\d\d", text) for text in tried):
        return [ISO]
    tried = [re.sub(_OFFSET, "", text) if ":" in text else text for text in tried]
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(t, first) or "" for t in tried for first in (False, True)}
    whole = [form for form in sorted(guesses) if "%Y" in form and not re.match("%Y.?%d", form)]
    listed = (day + clock for day, clock in itertools.product(_DAYS, _CLOCKS))
    forms = dict.fromkeys([*whole, *listed, *_MONTHS])
    return [form for form in forms if _reads_one(form, tried)]


def _may_be_date(text: str) -> bool:
    """Unlike a number such as 2024.5, or a version such as 1.2.10."""
    is_short = 6 <= len(text) <= 40 and not re.fullmatch(r"[-+]?[\d,]*\.?\d*|\d\.\d+\.\d\d?", text)
    return is_short and re.search(r"\d\d", text) is not None


def _reads_one(form: str, texts: list[str]) -> bool:
    if form == _QUARTER:
        return bool(np.isfinite(_days(texts, form)).any())
    for text in texts:
        try:
            return bool(datetime.datetime.strptime(text, form))
        except ValueError:
            continue
    return False


def _only_format(cells: Cells) -> str:
    """The one that reads most cells. It raises if another reads as many, but differently."""
    texts, forms = list(cells.counts), _formats(list(cells.sample(_SAMPLE)))
    if len(forms) < 2:
        return next(iter(forms), ISO)
    readings = {form: _days(texts, form) for form in forms}
    failures = {form: np.isnan(days).sum() for form, days in readings.items()}
    forms = [form for form in forms if failures[form] == min(failures.values())]
    # 17/01/23 could be in 2017, but its days would then spread the table over thirty years.
    groups = [[form for form in forms if form.startswith(_YEAR_FIRST) == is_so] for is_so in (0, 1)]
    if all(groups):
        spans = [np.nanstd(readings[group[0]]) for group in groups]
        forms = groups[np.argmin(spans)] if 2 * min(spans) < max(spans) else forms
    best, *rivals = forms
    for rival in rivals:
        if (differs := np.abs(readings[best] - readings[rival]) > 0).any():
            raise ValueError(
                f"In column {cells.name}, {texts[differs.argmax()]!r} may be written as {best!r} "
                f"or as {rival!r}, and no cell says which. Convert it to dates, or give the column "
                f"the kind Time(format={best!r}) or Time(format={rival!r})."
            )
    return best


def _days(texts: list[str], form: str, zone: str | None = None) -> Column:
    """NaN for a text that is written otherwise. Without a `zone`, offsets from UTC are dropped."""
    import pandas as pd

    written = pd.Series(texts, dtype=object)
    if form == _QUARTER:
        year, quarter = written.str.extract(r"^(\d{4})[ -]?[Qq]([1-4])$").astype(float).T.to_numpy()
        written, form = pd.Series(100 * year + 3 * quarter - 2).map("{:.0f}".format), "%Y%m"
    has_offset = written.str.contains(r":\d\d.*" + _OFFSET).to_numpy(bool)
    local = written.mask(has_offset, written[has_offset].str.replace(_OFFSET, "", regex=True))
    # pandas would take 2024 for a date, and read "today" and "now" from the clock.
    local = local.where(local.str.contains(r"^\d{4}-\d\d" if form == ISO else r"\d"))
    times = pd.to_datetime(local, format=form, errors="coerce", utc=True).dt.tz_localize(None)
    if zone is not None and has_offset.any():
        instants = pd.to_datetime(written[has_offset], format="mixed", errors="coerce", utc=True)
        times[has_offset] = instants.dt.tz_convert(zone).dt.tz_localize(None)
    moments = times.to_numpy()
    days = (moments - np.zeros((), moments.dtype)) / np.timedelta64(1, "D")
    # pandas 2 holds only the years 1677 to 2262, and tables end open spells with 31/12/9999.
    is_far = np.isnan(days) & local.str.contains(_FAR_YEAR, na=False).to_numpy(bool)
    days[is_far] = [_far_days(text, form) for text in local[is_far]]
    return days


def _far_days(text: str, form: str) -> float:
    try:
        if form == ISO:
            moment = datetime.datetime.fromisoformat(text)
        else:
            moment = datetime.datetime.strptime(text, form)
    except ValueError:
        return np.nan
    return (moment.replace(tzinfo=None) - datetime.datetime(1970, 1, 1)) / datetime.timedelta(1)

"""The stretch of time that a budget counts."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from typing import Literal

from router.types import DAY, HOUR, MINUTE, SECOND, Micros

LONGEST = 3660 * DAY
Period = Literal["day", "week", "month"]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("w", "week", "weeks"), 7 * DAY),
}
_STEP = re.compile(r"(\d{1,9}(?:\.\d{1,6})?) ?([a-z]+) ?", re.ASCII)
_PERIODS: dict[str, Period] = {
    "day": "day",
    "daily": "day",
    "week": "week",
    "weekly": "week",
    "month": "month",
    "monthly": "month",
}


@dataclass(frozen=True, slots=True)
class Rolling:
    length: Micros

    def start(self, now: Micros) -> Micros:
        return now - self.length + 1

    def end(self, now: Micros) -> Micros:
        """When what is spent now stops counting."""
        return now + self.length

    @property
    def name(self) -> str:
        """Exact and quick to make, for a key."""
        return f"{self.length}us"

    def __str__(self) -> str:
        return format_duration(self.length)


@dataclass(frozen=True, slots=True)
class Calendar:
    period: Period
    zone: tzinfo

    def start(self, now: Micros) -> Micros:
        return _edges(self.period, self.zone, now // MINUTE)[0]

    def end(self, now: Micros) -> Micros:
        return _edges(self.period, self.zone, now // MINUTE)[1]

    @property
    def name(self) -> str:
        return f"{self.period} ({self.zone})"

    def __str__(self) -> str:
        return self.name


Window = Rolling | Calendar


@lru_cache(maxsize=64)
def _edges(period: Period, zone: tzinfo, minute: int) -> tuple[Micros, Micros]:
    today = datetime.fromtimestamp(minute * 60, zone).date()
    if period == "day":
        first, following = today, today + timedelta(days=1)
    elif period == "week":
        first = today - timedelta(days=today.weekday())
        following = first + timedelta(days=7)
    else:
        first = today.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    return midnight(first, zone), midnight(following, zone)


def midnight(day: date, zone: tzinfo) -> Micros:
    return to_micros(datetime.combine(day, time(), zone))


def to_micros(moment: datetime) -> Micros:
    return (moment - _EPOCH) // timedelta(microseconds=1)


def to_datetime(at: Micros) -> datetime:
    return _EPOCH + timedelta(microseconds=at)


def iso(at: Micros) -> str:
    return to_datetime(at).isoformat(timespec="microseconds").replace("+00:00", "Z")


def parse_duration(text: str) -> Micros:
    if re.fullmatch(r"\s*\d+ ?M\s*", text):
        raise ValueError(f"{text!r} could be minutes or months; write it like 5m, 30d or month")
    plain = text.strip().lower()
    steps = _STEP.findall(plain) if len(plain) <= 64 and not _STEP.sub("", plain) else []
    if not steps or any(unit not in _UNITS for _, unit in steps):
        raise ValueError(f"{text[:64]!r} is not a length of time; write it like 90s, 15m, 5h or 7d")
    length = int(sum(Decimal(number) * _UNITS[unit] for number, unit in steps))
    if not SECOND <= length <= LONGEST:
        raise ValueError(f"{text!r} is out of range; give between one second and ten years")
    return length


def parse_window(text: str, zone: tzinfo) -> Window:
    word = text.strip().lower()
    if word in _PERIODS:
        return Calendar(_PERIODS[word], zone)
    if word in ("minute", "hour"):
        return Rolling(_UNITS[word])
    try:
        return Rolling(parse_duration(text))
    except ValueError as error:
        raise ValueError(f"{error}, or use day, week or month") from None


def format_duration(length: Micros) -> str:
    """Exact, in the largest unit that fits."""
    for unit, size in (("d", DAY), ("h", HOUR), ("m", MINUTE)):
        if length % size == 0:
            return f"{length // size}{unit}"
    return f"{Decimal(length) / SECOND}s"


def roughly(length: Micros) -> str:
    for unit, size in (("days", DAY), ("hours", HOUR), ("minutes", MINUTE)):
        if length >= 2 * size:
            return f"{round(length / size)} {unit}"
    return f"{max(2, round(length / SECOND))} seconds"

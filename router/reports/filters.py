"""Which calls a query is about: a period, and some labels."""

from datetime import timedelta, tzinfo

from msgspec.structs import asdict

from router.budget.windows import midnight, to_datetime
from router.reports.totals import Period
from router.types import Labels, Micros


def last_days(days: int | None, within: Period, now: Micros, zone: tzinfo) -> Period:
    """The last of the days is today, or the one with which `within` ends."""
    if days is None:
        return within
    last = to_datetime(min(now, within.until - 1)).astimezone(zone).date()
    return Period(max(within.since, midnight(last - timedelta(days=days - 1), zone)), within.until)


def given(labels: Labels) -> dict[str, str]:
    return {label: value for label, value in asdict(labels).items() if value is not None}


def matching(labels: Labels, period: Period) -> tuple[str, list[object]]:
    """A condition on `calls`, and its parameters."""
    chosen = given(labels)
    where = " AND ".join([*(f"{label} = ?" for label in chosen), "at >= ? AND at < ?"])
    return where, [*chosen.values(), *period]

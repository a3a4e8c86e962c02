"""The user's local hours, days, weeks and months."""

from datetime import timedelta, tzinfo

from router.budget.windows import to_datetime
from router.types import HOUR, MINUTE, Micros

GRAIN = 15 * MINUTE
"""Every time zone's hours begin on a multiple of this."""


def time_name(unit: str, at: Micros, zone: tzinfo) -> str:
    """Names sort in order of time."""
    moment = to_datetime(at).astimezone(zone)
    day = moment.date()
    if unit == "hour":
        return f"{day} {moment.hour:02}:00"
    if unit == "week":
        day -= timedelta(days=day.weekday())
    return day.isoformat()[: 7 if unit == "month" else 10]


def every_name(unit: str, since: Micros, until: Micros, zone: tzinfo) -> list[str]:
    """In order, for each hour, day, week or month that a period touches."""
    moments = (*range(since, until, GRAIN if unit == "hour" else 12 * HOUR), until - 1)
    return list(dict.fromkeys(time_name(unit, at, zone) for at in moments)) if since < until else []

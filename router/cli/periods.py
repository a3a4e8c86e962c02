"""The arguments that choose a period: DAYS, --since and --until."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo
from typing import Any

import click

from router.budget.windows import midnight, parse_duration, to_datetime, to_micros
from router.errors import BadRequest
from router.reports.cells import read_time
from router.reports.totals import END_OF_TIME, Period
from router.types import Micros

MOST_DAYS = 3660
_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_days(text: str) -> int:
    match = re.fullmatch(r"(\d{1,6}) ?(?:d|days?)?", text.strip().lower())
    if not match or not 1 <= int(match[1]) <= MOST_DAYS:
        raise ValueError(f"give a number of days from 1 to {MOST_DAYS}, or use --since")
    return int(match[1])


def with_period(function: Callable[..., Any]) -> Callable[..., Any]:
    since = click.option(
        "--since",
        metavar="WHEN",
        help="From this local day or time (2027-01-05, yesterday), or so long ago (5h).",
    )
    until = click.option("--until", metavar="WHEN", help="To the end of this day, or up to this time.")
    return click.argument("days", type=parse_days, required=False)(since(until(function)))


def period_of(days: int | None, since: str | None, until: str | None, now: Micros, zone: tzinfo) -> Period:
    if days and since:
        raise BadRequest("DAYS and --since both say when the period starts; give one of them.")
    period = Period(
        _edges("--since", since, now, zone).since if since else 0,
        _edges("--until", until, now, zone).until if until else END_OF_TIME,
    )
    if period.since >= period.until:
        raise BadRequest("--since is later than --until; swap them.")
    return period


def _edges(option: str, text: str, now: Micros, zone: tzinfo) -> Period:
    """A day or a month has a start and an end. A moment is both."""
    word = text.strip().lower()
    with suppress(ValueError):
        ago = max(1, now - parse_duration(text.strip().removesuffix(" ago")))
        return Period(ago, ago)
    try:
        if word in _DAYS_AGO:
            first = last = to_datetime(now).astimezone(zone).date() - timedelta(days=_DAYS_AGO[word])
        elif re.fullmatch(r"\d{4}-\d\d", word):
            first = date.fromisoformat(f"{word}-01")
            last = (first + timedelta(days=31)).replace(day=1) - timedelta(days=1)
        else:
            moment = _moment(text)
            if ":" in text or moment.tzinfo or moment.hour:
                at = to_micros(moment if moment.tzinfo else moment.replace(tzinfo=zone))
                return Period(at, at)
            first = last = moment.date()
        return Period(max(1, midnight(first, zone)), midnight(last + timedelta(days=1), zone))
    except ValueError, OverflowError:
        raise BadRequest(
            f"{option}: {text[:40]!r} is no clear date; write it like 2027-01-05, 2027-01-05T14:30 or 5h."
        ) from None


def _moment(text: str) -> datetime:
    moment = read_time(text, None)
    if not 1971 <= moment.year < 3000 or (text.strip().isdigit() and len(text.strip()) < 8):
        raise ValueError(text)
    return moment

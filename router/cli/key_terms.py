"""The terms of a team key, as they are typed."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import click
from msgspec.structs import replace

from router.booking.keys import Allowance, Rate, TeamKey
from router.budget.windows import Calendar, iso, midnight, parse_duration, to_micros
from router.cli.options import parse_label
from router.config.budgets import local_zone, parse_zone, zoned_window
from router.config.settings import Settings
from router.errors import BadRequest
from router.pricing.money import parse_count, parse_usd
from router.types import MINUTE, Micros
lazy from router.reports.cells import read_time

Typed = dict[str, Any]
"""The options by name. Each is None, or empty, if it was not given."""

FIXED_LABELS = ("project", "agent", "wave", "session")
_OPTIONS = (
    ("budget", "USD", "A hard budget of its own, within the shared ones. It steers this key's mode."),
    ("window", "WINDOW", "What that budget counts: 7d, day, week or month. Without one, all until a reset."),
    ("timezone", "ZONE", "For a window of day, week or month. By default, this machine's."),
    ("rate", "N/TIME", "The most requests that it may make, such as 60/m or 1000/day."),
    ("engines", "NAMES", "The only engines that it may use, such as PNC,PNO."),
    ("expires", "WHEN", "A length of time such as 30d, a time, or the last day on which it works."),
    *((label, "NAME", f"The {label} of all its calls, whatever headers say.") for label in FIXED_LABELS),
)
_NOTHING = ("none", "never", "all", "unlimited")
_RATE = re.compile(r"(?:(.+?) *(?:requests? *)?(?:/|per ) *(.+))|(?:(.+?) *(?:rpm)?)")


def term_options[F: Callable[..., Any]](function: F) -> F:
    for name, metavar, text in reversed(_OPTIONS):
        click.option(f"--{name}", metavar=metavar, help=text, multiple=name == "engines")(function)
    return function


def with_terms(key: TeamKey, typed: Typed, settings: Settings, now: Micros) -> TeamKey:
    """What was not typed stays as it is, and `none` removes a term."""
    typed = typed | {"engines": ",".join(typed["engines"]) if typed["engines"] else None}

    def term[T](name: str, parse: Callable[[str], T], otherwise: T | None) -> T | None:
        if (text := typed[name]) is None:
            return otherwise
        if text.strip().lower() in (("none",) if name in FIXED_LABELS else _NOTHING):
            return None
        try:
            return parse(text.strip())
        except ValueError as error:
            raise BadRequest(f"--{name}: {error}") from None

    earlier, allowance = key.allowance, None
    if (limit := term("budget", parse_usd, earlier.limit if earlier else None)) is not None:
        window = term("window", _window, earlier.window if earlier else None)
        zone = term("timezone", lambda text: str(parse_zone(text)), earlier.zone if earlier else None)
        is_calendar = window and isinstance(zoned_window(window, parse_zone("UTC")), Calendar)
        allowance = Allowance(limit, window, zone or (_local_zone_name() if is_calendar else None))
    elif typed["window"] or typed["timezone"]:
        raise BadRequest("--window and --timezone belong to a budget; give --budget too.")
    labels = {label: term(label, parse_label, key.labels.get(label)) for label in FIXED_LABELS}
    return replace(
        key,
        allowance=allowance,
        most_requests=term("rate", _rate, key.most_requests),
        engines=term("engines", lambda text: _engines(text, settings), key.engines),
        expires_at=term("expires", lambda text: _expiry(text, now), key.expires_at),
        labels={label: value for label, value in labels.items() if value},
    )


def _window(text: str) -> str:
    window = zoned_window(text, parse_zone("UTC"))
    return window.period if isinstance(window, Calendar) else str(window)


def _local_zone_name() -> str:
    try:
        return str(parse_zone(str(local_zone())))
    except ValueError:
        raise BadRequest("This machine's time zone has no name; give --timezone, such as UTC.") from None


def _rate(text: str) -> Rate:
    with suppress(ValueError):
        if found := _RATE.fullmatch(text[:64].lower()):
            count, per = found[1] or found[3], found[2]
            length = parse_duration(per if per[0].isdigit() else f"1{per}") if per else MINUTE
            if requests := parse_count(count):
                return Rate(requests, length)
    raise ValueError(f"{text[:64]!r} is not a rate; write it like 60/m, 5/s or 1000/day")


def _engines(text: str, settings: Settings) -> frozenset[str]:
    if not (names := re.findall(r"[^\s,;]+", text)):
        raise ValueError("name at least one engine, or write all")
    return frozenset(settings.engine(name).engine.name for name in names)


def _expiry(text: str, now: Micros) -> Micros:
    with suppress(ValueError):
        return now + parse_duration(text)
    try:
        moment, zone = read_time(text, None), local_zone()
        if ":" in text or moment.tzinfo or moment.hour:
            at = to_micros(moment if moment.tzinfo else moment.replace(tzinfo=zone))
        else:
            at = midnight(moment.date() + timedelta(days=1), zone)
        is_clear = iso(at) and not (text.isdigit() and len(text) < 8)
    except ValueError, OverflowError:
        is_clear = False
    if not is_clear:
        raise ValueError(f"{text[:64]!r} is not one clear time; write it like 30d or 2027-06-30")
    if at <= now:
        raise ValueError(f"{text!r} has passed; give a later time")
    return at

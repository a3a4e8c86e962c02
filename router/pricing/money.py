"""Dollars and counts, as people type and read them."""

import re
from decimal import Decimal

from router.types import DOLLAR, Nanos

MOST_DOLLARS = 10**8
MOST_COUNT = 10**15

# A comma must group thousands: "1,50" could be one and a half, so it is refused.
_NUMBER = re.compile(
    r"((?:[1-9]\d{0,2}(?:[,_ ]\d{3})+|\d+)(?:\.\d*)?|\.\d+)(e[-+]?\d{1,2})? ?([kmb]?)", re.ASCII
)
_CURRENCY = re.compile(r"^(?:us)?\$ ?|^usd ?| ?(?:\$|usd|dollars?)$")
_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}


def parse_number(text: str, example: str = "50 or 2.5") -> Decimal:
    match = _NUMBER.fullmatch(text.strip().lower()) if len(text) <= 64 else None
    if not match:
        raise ValueError(f"{text[:64]!r} is not a number of zero or more; write it like {example}")
    digits, exponent, scale = match.groups()
    return Decimal(re.sub("[,_ ]", "", digits) + (exponent or "")) * _SCALES[scale]


def parse_dollars(text: str) -> Decimal:
    dollars = parse_number(_CURRENCY.sub("", text.strip().lower()), "50, $50 or 2.50")
    if dollars > MOST_DOLLARS:
        raise ValueError(f"{text!r} is more than the largest amount, ${MOST_DOLLARS:,}")
    return dollars


def parse_usd(text: str) -> Nanos:
    return round(parse_dollars(text) * DOLLAR)


def parse_count(text: str) -> int:
    count = parse_number(text, "5000, 5,000 or 5k")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text.strip()) or count != count.to_integral_value():
        raise ValueError(f"{text!r} is not a whole number; write it like 5000, 5,000 or 5k")
    if count > MOST_COUNT:
        raise ValueError(f"{text!r} is more than the largest count, {MOST_COUNT:,}")
    return int(count)


def to_usd(nanos: Nanos) -> float:
    """For JSON, at the very edge. Never add these up."""
    return nanos / DOLLAR


def format_usd(nanos: Nanos, *, exact: bool = False) -> str:
    """Cents for amounts that have them, and enough digits to see the small ones."""
    dollars = abs(Decimal(nanos)) / DOLLAR
    places = 9 if exact else 2 if dollars >= 1 else 4 if dollars >= Decimal("0.001") else 6
    whole, _, fraction = f"{dollars:,.{places}f}".partition(".")
    return f"{'-' if nanos < 0 else ''}${whole}.{fraction.rstrip('0').ljust(2, '0')}"

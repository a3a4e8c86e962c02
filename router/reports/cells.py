"""Values on their way into a spreadsheet, and as a spreadsheet or a log writes them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Literal, NoReturn

lazy from dateutil import parser

from router.pricing.money import parse_count
from router.types import DOLLAR, Nanos

DateOrder = Literal["dmy", "mdy"]

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# A formula, or what a spreadsheet would rewrite as a number, a date or a truth value.
_UNSAFE = re.compile(
    rf"[\s=+\-@'#\uff0b\uff0d\uff1d\uff20].*|true|false|(?![1-9]\d{{0,10}}\Z)(?=.*\d)(?:[\W\d]|[ap]m|{_MONTH}|[et])++",
    re.IGNORECASE | re.DOTALL,
)
_SPACES = str.maketrans("", "", " \xa0\u202f'\u2019")
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")


def guarded(text: str) -> str:
    """An apostrophe in front keeps it text."""
    return f"'{text}" if not text or text[-1].isspace() or _UNSAFE.fullmatch(text) else text


def unguarded(cell: str) -> str | None:
    return cell[1:] if cell[:1] == "'" else cell.strip() or None


def dollars_cell(nanos: Nanos) -> str:
    whole, fraction = divmod(abs(nanos), DOLLAR)
    return f"{'-' if nanos < 0 else ''}{whole}.{fraction:09}".rstrip("0").rstrip(".")


def read_count(value: object, *, decimal_comma: bool) -> int:
    if type(value) is int:
        return value
    text = str(value)
    if text.isdecimal() and len(text) < 20:
        return int(text)
    text = text.translate(_SPACES)
    if decimal_comma and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+(,0+)?|\d+,0{1,2}", text):
        text = text.partition(",")[0].replace(".", "")
    return parse_count(text)


def read_number(value: object, *, decimal_comma: bool) -> Decimal:
    """An amount of dollars or of seconds."""
    text = str(value)
    if "," in text:
        text = _with_point(text, decimal_comma=decimal_comma)
    try:
        number = Decimal(text)
    except InvalidOperation:
        plain = re.sub(r"(?i)us\$|usd|\$", "", text).translate(_SPACES).replace("\u2212", "-")
        plain = re.sub(r"\A\((.*)\)\Z", r"-\1", plain)
        number = Decimal(plain if re.fullmatch(r"-?\d+\.?\d*|-?\.\d+", plain) else "NaN")
    if not number.is_finite() or number.adjusted() > 12:
        raise ValueError(f"{str(value)[:40]!r} is not an amount; write it like 0.25")
    return number


def _with_point(text: str, *, decimal_comma: bool) -> str:
    if text.rfind(".") > text.rfind(","):
        return text.replace(",", "")
    if not decimal_comma and re.fullmatch(r"\D*[1-9]\d{0,2},\d{3}\D*", text):
        raise ValueError(f"the comma in {text[:40]!r} could mark thousands or decimals; write it like 1.234")
    return text.replace(".", "").replace(",", ".")


def read_time(value: object, order: DateOrder | None) -> datetime:
    """With no zone, if it names none."""
    text = str(value).strip()
    try:
        if text[4:5] != "-" and len(text) != 8 and re.fullmatch(r"\d+([.,]\d+)?", text):
            return _from_number(Decimal(text.replace(",", ".")))
        return datetime.fromisoformat(text)
    except ValueError, OverflowError:
        return _spelt_out(text, order)


def _from_number(number: Decimal) -> datetime:
    if number < 100_000:
        return _SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
    # Seconds since 1970, or thousandths, millionths or billionths of them.
    micros = number * Decimal(1000) ** (2 - max(0, (number.adjusted() - 8) // 3))
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=round(micros))


def _spelt_out(text: str, order: DateOrder | None) -> datetime:
    def offset(name: str | None, seconds: int | None) -> int | None:
        return _refuse(text) if name and seconds is None else seconds

    if re.match(r"\d{4}", text):
        orders = [False, False]
    elif order or re.match(r"\d+\.\d+\.\d", text):
        orders = [order != "mdy"] * 2
    else:
        orders = [False, True]
    # dateutil reads GMT+2 as POSIX does, two hours behind. JavaScript and people mean two ahead.
    plain = re.sub(r"(?i)(?:UTC|GMT) ?([+-][\d:]+)(?: \(.*\))?", r" \1", text[:80])
    # What the text leaves out comes from the default, so two defaults show it up.
    defaults = datetime.fromisoformat("1904-01-01"), datetime.fromisoformat("1908-03-03")
    try:
        one, other = (
            parser.parse(plain, dayfirst=day_first, default=default, tzinfos=offset)
            for day_first, default in zip(orders, defaults, strict=True)
        )
    except ValueError, ArithmeticError:
        _refuse(text)
    if one != other and one.year == other.year and (one.day, one.month) == (other.month, other.day):
        raise ValueError(f"{text!r} could be day first or month first; give --dates dmy or --dates mdy")
    return one if one == other else _refuse(text)


def _refuse(text: str) -> NoReturn:
    raise ValueError(f"{text[:40]!r} is not a date and time; write it like 2027-01-05T14:30:00Z")

"""Tariffs from entries of litellm's price table, and from prices that a user states."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

from router.pricing.tariff import Attos, OffPeak, Rates, Sheet, Tariff, attos
from router.types import SECOND

Entry = Mapping[str, Any]
_Terms = dict[tuple[str | None, int], dict[str, Attos]]
"""The rates that an entry states, by service tier and by the prompt length above which they apply."""

_RATE_NAMES = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cache_read",
    "input_cost_per_token_cache_hit": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_long",
    "cache_creation_input_token_cost_above_12hr": "cache_write_long",
    "input_cost_per_audio_token": "audio_input",
    "output_cost_per_audio_token": "audio_output",
    "output_cost_per_image_token": "image_output",
}
_RATE_KEY = re.compile(rf"({'|'.join(_RATE_NAMES)})(?:_above_(\d+)k_tokens)?(?:_([a-z]+))?")
_KNOWN_RULES = {"scheduled_pricing", "tiered_pricing", "off_peak_pricing"}
_UNCOUNTED_CHARGES = (
    "cost_per_second",
    "input_cost_per_second",
    "input_cost_per_character",
    "input_cost_per_query",
    "citation_cost_per_token",
)

# What a cache write costs, as a multiple of input, where a stated price leaves it out.
_WRITE_MULTIPLES = {"anthropic": (Decimal("1.25"), Decimal(2)), "openai": (Decimal("1.25"), Decimal("2.5"))}
USUAL_SEARCH_FEE = Decimal("0.01")


class Unpriced(ValueError):
    """The entry does not say enough to book a call exactly."""


def stated_tariff(per_million: Mapping[str, Decimal], provider: str, source: str) -> Tariff:
    short, long = _WRITE_MULTIPLES.get(provider, (Decimal(1), Decimal(1)))
    usual = {"cache_write": per_million["input"] * short, "cache_write_long": per_million["input"] * long}
    rates = {name: attos(rate / 10**6) for name, rate in {**usual, **per_million}.items()}
    return Tariff(source, ((0, _sheet({(None, 0): rates})),), per_search=attos(USUAL_SEARCH_FEE))


def table_tariff(entry: Entry, source: str) -> Tariff:
    try:
        return _table_tariff(entry, source)
    except Unpriced:
        raise
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Unpriced("its entry in the price table is malformed") from error


def _table_tariff(entry: Entry, source: str) -> Tariff:
    for key, value in entry.items():
        if value and (key in _UNCOUNTED_CHARGES or (key.endswith("_pricing") and key not in _KNOWN_RULES)):
            raise Unpriced(f"the price table charges it by a rule that is not supported ({key})")
    schedule, current = [(0, _sheet(_terms(entry)))], entry
    for change in sorted(entry.get("scheduled_pricing", ()), key=lambda change: change["effective_at"]):
        current = {**current, **change}
        since = int(datetime.fromisoformat(change["effective_at"]).timestamp()) * SECOND
        schedule.append((since, _sheet(_terms(current))))
    factors = {name: Fraction(str(value)) for name, value in entry.get("provider_specific_entry", {}).items()}
    search_fees = entry.get("search_context_cost_per_query", {}).values()
    return Tariff(
        source,
        tuple(schedule),
        off_peak=_off_peak(entry),
        per_search=_attos(max(search_fees, default=USUAL_SEARCH_FEE)),
        one_search_fee=entry.get("litellm_provider") == "gemini"
        and entry.get("web_search_billing_unit") != "per_query",
        per_request=_attos(entry.get("input_cost_per_request", 0)),
        speeds={name: factor for name, factor in factors.items() if name == "fast"},
        regions={name: factor for name, factor in factors.items() if name != "fast"},
    )


def _attos(dollars: object) -> Attos:
    rate = attos(Decimal(str(dollars)))
    if rate < 0:
        raise Unpriced("the price table gives it a negative rate")
    return rate


def _terms(entry: Entry) -> _Terms:
    terms: _Terms = {}
    for step in (entry, *entry.get("tiered_pricing", ())):
        if step.get("output_cost_per_reasoning_token") not in (None, step.get("output_cost_per_token")):
            raise Unpriced(
                "the price table charges its reasoning apart from its output, which is not supported"
            )
        for key, value in step.items():
            if value is not None and (match := _RATE_KEY.fullmatch(key)):
                name, thousands, tier = match.groups()
                above = int(thousands) * 1000 if thousands else int(step.get("range", [0])[0])
                terms.setdefault((tier, above), {})[_RATE_NAMES[name]] = _attos(value)
    base = terms.get((None, 0), {})
    if entry.get("mode") == "embedding":
        base.setdefault("output", 0)
    if not base.get("input") or "output" not in base:
        raise Unpriced("the price table has no rates for it")
    return terms


def _sheet(terms: _Terms) -> Sheet:
    lengths = sorted({above for _, above in terms})
    tiers = {tier for tier, _ in terms}
    return Sheet({tier: tuple((above, _rates(terms, tier, above)) for above in lengths) for tier in tiers})


def _rates(terms: _Terms, tier: str | None, above: int) -> Rates:
    """A rate that a tier or a length leaves out moves in step with input, or with output."""
    stated = terms.get((tier, above), {})
    if (tier, above) == (None, 0):
        usual = dict.fromkeys(Rates._fields, stated["input"])
        usual.update(audio_output=stated["output"], image_output=stated["output"])
        usual["cache_write_long"] = stated.get("cache_write") or stated["input"]
        # The table writes 0 where writing a cache has no surcharge.
        return Rates(**usual | {name: rate for name, rate in stated.items() if rate or "write" not in name})
    standard = _rates(terms, None, 0)
    if tier and above:
        parent, scale = _rates(terms, None, above), _rates(terms, tier, 0)
    else:
        parent, scale = standard, standard._replace(**stated)
    rates = {}
    for name, rate in parent._asdict().items():
        lead = "output" if name.endswith("output") else "input"
        scaled = rate * getattr(scale, lead) // getattr(standard, lead) if getattr(standard, lead) else rate
        rates[name] = stated.get(name) or scaled
    return Rates(**rates)


def _off_peak(entry: Entry) -> OffPeak | None:
    rule = entry.get("off_peak_pricing")
    if not rule:
        return None
    spans = []
    for window in rule.get("windows") or [rule]:
        hours = window["hours_utc"]
        for span in [hours] if isinstance(hours, str) else hours:
            start, end = (int(time[:2]) * 60 + int(time[3:]) for time in span.split("-"))
            spans.append((frozenset(window.get("weekdays", range(1, 8))), start, end))
    sheet = _sheet(_terms({**rule, "mode": entry.get("mode")}))
    return OffPeak(sheet, tuple(spans), ZoneInfo(rule.get("weekday_timezone", "UTC")))

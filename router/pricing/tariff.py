"""What a model charges, and the cost of a call."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from router.types import SECOND, Micros, Nanos, Usage

Attos = int
"""Billionths of a nano-dollar: fine enough that every published rate is a whole number."""
NANO: Attos = 10**9
EXPENSIVE: Attos = 10 * 10**12
"""Input plus output above $10 per million tokens."""
_TIER_NAMES: Mapping[str | None, str | None] = {
    **dict.fromkeys(("", "auto", "default", "standard", "standard_only", "on_demand")),
    **dict.fromkeys(("unspecified", "service_tier_unspecified")),
    "fast": "priority",
    "batch": "batches",
}
"""The price table's name for what providers call a service tier. None is the standard one."""
_DISCOUNTED_TIERS = ("flex", "batches")
_SEARCH_MODEL = re.compile(r"\bgpt-[\w.-]+-search\b")


def listed_tier(service_tier: str | None) -> str | None:
    return _TIER_NAMES.get(service_tier, service_tier)


def always_searches(model: str) -> bool:
    """OpenAI's search models search, and owe the fee, on every call. Their usage does not say so."""
    return _SEARCH_MODEL.search(model) is not None


def attos(dollars: Decimal) -> Attos:
    return round(dollars * 10**18)


def to_nanos(cost: Attos | Fraction) -> Nanos:
    return (cost + NANO // 2) // NANO


class Rates(NamedTuple):
    """Per token."""

    input: Attos
    output: Attos
    cache_read: Attos
    cache_write: Attos
    cache_write_long: Attos
    audio_input: Attos
    audio_output: Attos
    image_output: Attos


class Sheet(NamedTuple):
    """The rates in force at one time."""

    by_tier: Mapping[str | None, tuple[tuple[int, Rates], ...]]
    """For each service tier (None is the standard one): prompt lengths, rising, and the rates above each."""

    def rates(self, prompt_tokens: int, service_tier: str | None) -> Rates:
        """For a tier that is not listed, the most that it can cost."""
        tier = listed_tier(service_tier)
        steps = self.by_tier.get(tier)
        if steps is None:
            possible = [self.by_tier[None]] if tier in _DISCOUNTED_TIERS else self.by_tier.values()
            return Rates(*map(max, zip(*(_at_length(each, prompt_tokens) for each in possible), strict=True)))
        return _at_length(steps, prompt_tokens)


def _at_length(steps: tuple[tuple[int, Rates], ...], prompt_tokens: int) -> Rates:
    for above, rates in reversed(steps):
        if prompt_tokens > above:
            return rates
    return steps[0][1]


class OffPeak(NamedTuple):
    sheet: Sheet
    spans: tuple[tuple[frozenset[int], int, int], ...]
    """ISO weekdays, and the first minute of the UTC day and the one after the last."""
    weekday_zone: tzinfo

    def covers(self, at: Micros) -> bool:
        moment = datetime.fromtimestamp(at // SECOND, UTC)
        minute, weekday = moment.hour * 60 + moment.minute, moment.astimezone(self.weekday_zone).isoweekday()
        return any(
            weekday in days and (start <= minute < end if start < end else not end <= minute < start)
            for days, start, end in self.spans
        )


@dataclass(frozen=True, slots=True)
class Tariff:
    source: str
    schedule: tuple[tuple[Micros, Sheet], ...]
    """Each sheet with the time from which it applies, earliest first."""
    off_peak: OffPeak | None = None
    per_search: Attos = 0
    one_search_fee: bool = False
    """A call that searches pays the fee once, however often it searches."""
    per_request: Attos = 0
    speeds: Mapping[str, Fraction] = field(default_factory=dict)
    regions: Mapping[str, Fraction] = field(default_factory=dict)
    """Surcharges that a reply can name."""
    surcharge: Fraction | int = 1
    """A surcharge on every call, such as that of a regional endpoint."""

    def peak_sheet(self, at: Micros) -> Sheet:
        for since, sheet in reversed(self.schedule):
            if at >= since:
                return sheet
        return self.schedule[0][1]

    def rates(self, at: Micros, prompt_tokens: int = 0, service_tier: str | None = None) -> Rates:
        sheet = self.off_peak.sheet if self.off_peak and self.off_peak.covers(at) else self.peak_sheet(at)
        return sheet.rates(prompt_tokens, service_tier)

    def lists(self, at: Micros, service_tier: str | None) -> bool:
        """If not, the cost of a call in this tier is only an estimate."""
        return listed_tier(service_tier) in self.peak_sheet(at).by_tier

    def list_price(self, at: Micros) -> Attos:
        """Input plus output: the figure by which models are called dear or cheap."""
        rates = self.peak_sheet(at).rates(0, None)
        return rates.input + rates.output

    def factor(self, speed: str | None, region: str | None) -> Fraction | int:
        return self.surcharge * self.speeds.get(speed or "", 1) * self.regions.get(region or "", 1)


FREE = Tariff("free", ((0, Sheet({None: ((0, Rates(0, 0, 0, 0, 0, 0, 0, 0)),)})),))


class Cost(NamedTuple):
    total: Nanos
    cache_saving: Nanos


def cost_of(parts: Iterable[tuple[Usage, Tariff]], at: Micros) -> Cost:
    """The cost of one call, rounded once."""
    total: Attos | Fraction = 0
    saving: Attos | Fraction = 0
    for usage, tariff in parts:
        prompt = usage.prompt
        rates = tariff.rates(at, prompt, usage.service_tier)
        cached = (
            usage.cache_read * rates.cache_read
            + usage.cache_write * rates.cache_write
            + usage.cache_write_long * rates.cache_write_long
        )
        plain = (
            (usage.input - usage.audio_input) * rates.input
            + usage.audio_input * rates.audio_input
            + (usage.output - usage.audio_output - usage.image_output) * rates.output
            + usage.audio_output * rates.audio_output
            + usage.image_output * rates.image_output
        )
        factor = tariff.factor(usage.speed, usage.region)
        searches = min(1, usage.web_searches) if tariff.one_search_fee else usage.web_searches
        total += (plain + cached) * factor + searches * tariff.per_search + tariff.per_request
        saving += ((prompt - usage.input) * rates.input - cached) * factor
    return Cost(to_nanos(total), to_nanos(saving))

"""How large a prompt is likely to be, and the most that a call can cost."""

from fractions import Fraction
from typing import NamedTuple

from router.pricing.tariff import NANO, Attos, Tariff, to_nanos
from router.types import BYTES_PER_TOKEN, HOUR, Micros, Nanos, Offer, Part, Request

FRAMING_TOKENS = 32
TOOL_FRAMING_TOKENS = 1024
"""Providers add instructions of their own to a prompt with tools or an output schema."""
SERVER_TOOL_INPUT_TOKENS = 20_000
SERVER_TOOL_OUTPUT_TOKENS = 1_000


class Size(NamedTuple):
    """A prompt, in tokens."""

    likely: int
    most: int
    cached: int = 0
    """How much of it the provider probably holds in its cache."""


def size_of(parts: list[Part]) -> Size:
    text = most = likely = 0
    for part in parts:
        text += part.text_bytes
        most += part.attachment_tokens
        likely += part.likely_attachment_tokens
    return Size(likely + int(text / BYTES_PER_TOKEN), most + text)


def size_after(parts: list[Part], whole: Size, digests: list[int], counted: int, *, warm: bool) -> Size:
    """The size of a prompt whose last version, with these `digests`, the provider has counted."""
    changed = [part for part, digest in zip(parts, digests, strict=False) if part.digest != digest]
    added = size_of(changed + parts[len(digests) :])
    most = min(whole.most, counted + added.most)
    # A moving cache mark rewrites a part or two. More than that is a new history, as after compaction.
    if len(parts) < len(digests) or len(changed) > 3:
        return Size(whole.likely, most)
    kept = max(0, counted - size_of(changed).likely)
    return Size(kept + added.likely, most, kept if warm else 0)


def likely_cost(tariff: Tariff, at: Micros, size: Size, output_tokens: int) -> Nanos:
    rates = tariff.rates(at, size.likely)
    fresh = (size.likely - size.cached) * (rates.cache_write if size.cached else rates.input)
    return to_nanos(
        fresh + size.cached * rates.cache_read + output_tokens * rates.output + tariff.per_request
    )


class WorstCase(NamedTuple):
    """All that a call can incur, but for the output that its cap limits."""

    input_tokens: int
    uncapped_output_tokens: int
    fixed_cost: Attos
    output_rate: Attos

    def cost(self, capped_output_tokens: int) -> Nanos:
        return -(-(self.fixed_cost + capped_output_tokens * self.output_rate) // NANO)


def worst_case(request: Request, offer: Offer, tariff: Tariff, at: Micros, size: Size) -> WorstCase:
    framing = TOOL_FRAMING_TOKENS if request.needs else FRAMING_TOKENS
    tokens = size.most + framing + request.server_tools * SERVER_TOOL_INPUT_TOKENS
    input_rate = output_rate = 0
    # A scheduled price may start while the call runs, and a cheap tier may be refused.
    for sheet in (tariff.peak_sheet(at), tariff.peak_sheet(at + HOUR))[: len(tariff.schedule)]:
        for tier in {None, request.service_tier}:
            rates = sheet.rates(tokens, tier)
            input_rate = max(
                input_rate,
                rates.input,
                rates.cache_write if _may_write_cache(request, offer) else 0,
                rates.cache_write_long if request.cache_writes == "long" else 0,
                rates.audio_input if "audio" in request.needs else 0,
            )
            output_rate = max(output_rate, rates.output, rates.audio_output, rates.image_output)
    # The account's own settings can choose the region, whatever the request says.
    factor = tariff.factor(request.speed, None) * max(tariff.regions.values(), default=1)
    input_rate, output_rate = _scaled(input_rate, factor), _scaled(output_rate, factor)
    uncapped = request.server_tools * SERVER_TOOL_OUTPUT_TOKENS
    fees = request.server_tools * tariff.per_search + tariff.per_request
    return WorstCase(tokens, uncapped, tokens * input_rate + uncapped * output_rate + fees, output_rate)


def _may_write_cache(request: Request, offer: Offer) -> bool:
    """Claude writes only where it is told to, and only a translated request is marked for it."""
    unmarked = request.format == "messages" and request.cache_writes == "none"
    return not (unmarked and offer.engine.provider == "anthropic")


def _scaled(rate: Attos, factor: Fraction | int) -> Attos:
    return -(-rate * factor.numerator // factor.denominator)

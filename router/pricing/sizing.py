"""How large a prompt is likely to be, and the most that a call can cost."""

from fractions import Fraction
from typing import NamedTuple

from router.pricing.tariff import NANO, Attos, Tariff, always_searches, to_nanos
from router.types import BYTES_PER_TOKEN, HOUR, Micros, Nanos, Offer, Part, Request

FRAMING_TOKENS = 32
TOOL_FRAMING_TOKENS = 1024
"""Providers add instructions of their own to a prompt with tools or an output schema."""
SERVER_TOOL_INPUT_TOKENS = 20_000
SERVER_TOOL_OUTPUT_TOKENS = 1_000
ADVISOR_OUTPUT_TOKENS = 16_384
MINI_IMAGE_MULTIPLE = 5
"""gpt-4o-mini counts an image as up to 48,169 tokens, which is over four times the allowance."""
THINNEST_BYTES_PER_TOKEN = 6
"""A lower count means that the provider left something out, which it may not do next time."""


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
    # The first part holds the settings by which a provider leaves some of a prompt uncounted.
    same_settings = parts[0].digest == digests[0]
    vouched = max(counted, (whole.most - added.most) // THINNEST_BYTES_PER_TOKEN)
    most = min(whole.most, vouched + added.most) if same_settings else whole.most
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


class Account(NamedTuple):
    """The dearer terms that a provider's account has chosen by itself, as its replies have shown."""

    tier: str | None = None
    region: str | None = None


class WorstCase(NamedTuple):
    """All that a call can incur, but for the output that its cap limits."""

    input_tokens: int
    uncapped_output_tokens: int
    fixed_cost: Attos
    output_rate: Attos

    def cost(self, capped_output_tokens: int) -> Nanos:
        return -(-(self.fixed_cost + capped_output_tokens * self.output_rate) // NANO)


def worst_case(
    request: Request, offer: Offer, tariff: Tariff, at: Micros, size: Size, account: Account | None = None
) -> WorstCase:
    """`account` is None until the engine has answered once."""
    framing = TOOL_FRAMING_TOKENS if request.needs else FRAMING_TOKENS
    # Claude reads the whole prompt again after each use of a tool that it runs, and bills each reading.
    readings = 1 + request.server_tools * (offer.engine.provider == "anthropic")
    tokens = readings * (size.most + framing) + request.server_tools * SERVER_TOOL_INPUT_TOKENS
    if "gpt-4o-mini" in offer.model:
        tokens += (MINI_IMAGE_MULTIPLE - 1) * sum(part.attachment_tokens for part in request.parts)
    input_rate = output_rate = 0
    # A scheduled price may start while the call runs, and a cheap tier may be refused.
    for sheet in (tariff.peak_sheet(at), tariff.peak_sheet(at + HOUR))[: len(tariff.schedule)]:
        for tier in {None, request.service_tier, account.tier if account else None}:
            rates = sheet.rates(tokens, tier)
            input_rate = max(
                input_rate,
                rates.input,
                rates.cache_write if _may_write_cache(request, offer) else 0,
                rates.cache_write_long if request.cache_writes == "long" else 0,
                rates.audio_input if "audio" in request.needs else 0,
            )
            output_rate = max(output_rate, rates.output, rates.audio_output, rates.image_output)
    regions = (request.region, account.region) if account else (None, *tariff.regions)
    factor = max(tariff.factor(request.speed, region) for region in regions)
    input_rate, output_rate = _scaled(input_rate, factor), _scaled(output_rate, factor)
    uncapped = request.server_tools * SERVER_TOOL_OUTPUT_TOKENS
    fees = max(request.server_tools, always_searches(offer.model)) * tariff.per_search + tariff.per_request
    return WorstCase(tokens, uncapped, tokens * input_rate + uncapped * output_rate + fees, output_rate)


def with_advice(worst: WorstCase, advisor: Tariff, uses: int, at: Micros, size: Size) -> WorstCase:
    """An advisor reads the whole prompt at each use, at its own rates, and no output cap binds it."""
    tokens = size.most + TOOL_FRAMING_TOKENS
    rates = advisor.peak_sheet(at).rates(tokens, None)
    cost = tokens * max(rates.input, rates.cache_write_long) + ADVISOR_OUTPUT_TOKENS * rates.output
    return worst._replace(
        input_tokens=worst.input_tokens + uses * tokens,
        uncapped_output_tokens=worst.uncapped_output_tokens + uses * ADVISOR_OUTPUT_TOKENS,
        fixed_cost=worst.fixed_cost + uses * _scaled(cost, max(advisor.regions.values(), default=1)),
    )


def _may_write_cache(request: Request, offer: Offer) -> bool:
    """Claude writes only where it is told to, and only a translated request is marked for it."""
    unmarked = request.format == "messages" and request.cache_writes == "none"
    return not (unmarked and offer.engine.provider == "anthropic")


def _scaled(rate: Attos, factor: Fraction | int) -> Attos:
    return -(-rate * factor.numerator // factor.denominator)

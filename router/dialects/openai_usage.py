"""Usage as OpenAI reports it, and as the servers that copy it do. The input count includes the cache."""

from decimal import Decimal
from urllib.parse import urlsplit

from msgspec import Raw, Struct
from msgspec.json import Decoder

from router.dialects.meter import ABSENT, Count, Meter, lenient
from router.types import DOLLAR, Engine, Nanos, Usage

_MOST_DOLLARS = 100_000


class _Lifetimes(Struct, gc=False):
    ttl_12h_tokens: Count | None = None


class _Details(Struct, frozen=True, gc=False):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    cache_write_tokens_details: _Lifetimes | None = None
    audio_tokens: Count | None = None
    image_tokens: Count | None = None
    web_search_requests: Count | None = None


class _Costs(Struct, gc=False):
    upstream_inference_cost: Raw = ABSENT


class _Counts(Struct, gc=False):
    prompt_tokens: Count | None = None
    input_tokens: Count | None = None
    completion_tokens: Count | None = None
    output_tokens: Count | None = None
    total_tokens: Count | None = None
    prompt_tokens_details: _Details | None = None
    input_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None
    server_tool_use: _Details | None = None
    prompt_cache_hit_tokens: Count | None = None  # DeepSeek
    cost: Raw = ABSENT  # OpenRouter, as are the next two
    is_byok: bool | None = None
    cost_details: _Costs | None = None


_COUNTS: Decoder[_Counts | None] = Decoder(_Counts | None, strict=False)
_DOLLARS: Decoder[Decimal | None] = Decoder(Decimal | None)
_NO_DETAILS = _Details()


def count_usage(
    meter: Meter, raw: Raw, *, final: bool, tier: str | None = None, generates: bool = True
) -> None:
    counts = lenient(raw, _COUNTS)
    if counts is None:
        return
    if counts.cost is not ABSENT and final and meter.offer and _is_openrouter(meter.offer.engine):
        meter.reading.charged = _charged(counts)
    prompt = counts.input_tokens if counts.prompt_tokens is None else counts.prompt_tokens
    output = counts.output_tokens if counts.completion_tokens is None else counts.completion_tokens
    if prompt is None or (output is None and generates):
        return
    given = counts.prompt_tokens_details or counts.input_tokens_details or _NO_DETAILS
    made = counts.completion_tokens_details or counts.output_tokens_details or _NO_DETAILS
    read, written = given.cached_tokens or counts.prompt_cache_hit_tokens or 0, given.cache_write_tokens or 0
    long = (given.cache_write_tokens_details and given.cache_write_tokens_details.ttl_12h_tokens) or 0
    plain = prompt - read - written
    usage = Usage(
        input=plain,
        # Some compatible servers count reasoning in the total alone.
        output=max(output or 0, (counts.total_tokens or 0) - prompt) if generates else 0,
        cache_read=read,
        cache_write=written - long,
        cache_write_long=long,
        audio_input=min(given.audio_tokens or 0, plain),
        audio_output=made.audio_tokens or 0,
        image_output=made.image_tokens or 0,
        web_searches=(counts.server_tool_use or _NO_DETAILS).web_search_requests or meter.searches,
        service_tier=tier,
    )
    meter.count(usage, final=final)


def _is_openrouter(engine: Engine) -> bool:
    """Other servers state a `cost` too, in credits or in another currency."""
    host = urlsplit(engine.api_base or "").hostname
    return engine.provider == "openrouter" or f".{host}".endswith(".openrouter.ai")


def _charged(counts: _Counts) -> Nanos | None:
    """With the user's own key at OpenRouter, `cost` is only its fee, and the provider bills the rest."""
    stated = [counts.cost]
    if counts.is_byok:
        stated.append(counts.cost_details.upstream_inference_cost if counts.cost_details else ABSENT)
    total = Decimal(0)
    for raw in stated:
        dollars = lenient(raw, _DOLLARS)
        if dollars is None or not dollars.is_finite() or not 0 <= dollars <= _MOST_DOLLARS:
            return None
        total += dollars
    return round(total * DOLLAR)

"""Whatever our parsers are given, they read it or refuse it in our own words.

The cases are seeded and few. To search at random for longer, set FUZZ_EXAMPLES, such as to 5000.
"""

import asyncio
import copy
import json
import os
from contextlib import AsyncExitStack, aclosing, suppress
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from router.budget.windows import LONGEST, Calendar, format_duration, parse_duration, parse_window
from router.dialects import DIALECTS
from router.dialects.meter import ANY_JSON
from router.dialects.restream import as_stream
from router.dialects.surrogates import decode
from router.engines.failures import from_event, from_reply
from router.errors import BadRequest, EngineFailure
from router.pricing.money import MOST_COUNT, MOST_DOLLARS, format_usd, parse_count, parse_usd
from router.types import DAY, DOLLAR, SECOND, Engine, Offer, Reading
from tests.engines.translation_rig import ENGINES, PIXEL, running_rig

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzzing = settings(max_examples=EXAMPLES or 40, derandomize=not EXAMPLES)
OFFER = Offer(
    engine=Engine(name="E", provider="openrouter"),
    model="a/b",
    context=9,
    max_output=9,
    abilities=frozenset(),
)

PICTURE = f"data:image/png;base64,{PIXEL}"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
FUNCTION = {"name": "read", "description": "Reads.", "parameters": SCHEMA}
CALL = {"name": "read", "arguments": "{}"}
TOOL_USE = {"type": "tool_use", "id": "a", "name": "read", "input": {}}
TEXT = {"type": "text", "text": "Hi 🦊"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
REQUESTS = {
    "chat": {
        "model": "auto",
        "max_tokens": 5000,
        "n": 1,
        "stream": True,
        "stream_options": {"include_usage": True},
        "reasoning_effort": "none",
        "response_format": {"type": "json_object"},
        "tools": [{"type": "function", "function": FUNCTION}],
        "messages": [
            {"role": "user", "content": [TEXT, {"type": "image_url", "image_url": {"url": PICTURE}}]},
            {"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": CALL}]},
            {"role": "tool", "tool_call_id": "a", "content": "Done"},
        ],
    },
    "messages": {
        "model": "auto",
        "max_tokens": 5000,
        "speed": "fast",
        "thinking": {"type": "enabled", "budget_tokens": 4000},
        "output_config": {"effort": "max"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015"}]},
        "tool_choice": {"type": "auto"},
        "tools": [{"name": "read", "input_schema": SCHEMA}],
        "system": [TEXT | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}],
        "messages": [
            {"role": "user", "content": [TEXT, IMAGE]},
            {
                "role": "assistant",
                "content": [{"type": "thinking", "thinking": "", "signature": "s"}, TOOL_USE],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [TEXT]}]},
        ],
    },
    "responses": {
        "model": "auto",
        "max_output_tokens": 5000,
        "instructions": "Be brief.",
        "reasoning": {"effort": "minimal"},
        "include": ["reasoning.encrypted_content"],
        "text": {"verbosity": "low", "format": {"type": "text"}},
        "tools": [{"type": "function", **FUNCTION}],
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": PICTURE, "detail": "low"}]},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "s"},
            {"type": "function_call", "id": "fc_1", "call_id": "a", **CALL},
            {"type": "function_call_output", "call_id": "a", "output": "Done"},
        ],
    },
    "gemini": {
        "generationConfig": {"maxOutputTokens": 5000, "thinking_config": {"thinkingBudget": 4000}},
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [{"functionDeclarations": [FUNCTION]}],
        "contents": [
            {
                "role": "user",
                "parts": [{"text": "Hi"}, {"inlineData": {"mimeType": "image/png", "data": PIXEL}}],
            },
            {"role": "model", "parts": [{"functionCall": {"name": "read"}, "thoughtSignature": "s"}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "read", "response": {"a": 1}}}]},
        ],
    },
    "embeddings": {"model": "m", "input": ["Hi", "there"], "dimensions": 4, "encoding_format": "base64"},
}

DETAILS = {"cached_tokens": 2, "cache_write_tokens": 2, "cache_write_tokens_details": {"ttl_12h_tokens": 1}}
OPENAI_USAGE = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13, "cost": 0.1}
OPENAI_USAGE |= {"prompt_tokens_details": DETAILS | {"audio_tokens": 1}, "is_byok": False}
CLAUDE_USAGE = {"input_tokens": 9, "output_tokens": 4, "cache_creation_input_tokens": 3}
CLAUDE_USAGE |= {
    "cache_creation": {"ephemeral_1h_input_tokens": 2},
    "server_tool_use": {"web_search_requests": 1},
}
CLAUDE_USAGE |= {"iterations": [{"type": "message", "input_tokens": 5, "cache_creation_input_tokens": 1}]}
ITEM = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Hi 🦊"}]}
REPLIES = {
    "chat": {"id": "r", "choices": [{"message": {"content": "Hi 🦊"}}], "usage": OPENAI_USAGE},
    "messages": {"id": "r", "type": "message", "content": [TEXT, TOOL_USE], "usage": CLAUDE_USAGE},
    "responses": {"id": "r", "output": [ITEM, {"type": "web_search_call"}], "usage": OPENAI_USAGE},
    "gemini": {
        "candidates": [{"content": {"parts": [{"text": "Hi 🦊"}]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 9, "cachedContentTokenCount": 2, "candidatesTokenCount": 4},
    },
    "ollama": {"message": {"content": "Hi 🦊"}, "done": True, "prompt_eval_count": 9, "eval_count": 4},
    "embeddings": {"data": [], "usage": {"prompt_tokens": 9}},
}

BYTES = {"@bad": b'"\xff"', "@huge": b"1e999", "@long": b"9" * 5000, "@deep": b"[" * 900 + b"]" * 900}
"""Values that `json.dumps` cannot write."""
BYTES["@deeper"] = b'{"a":' * 5000 + b"1" + b"}" * 5000
ODD = [None, True, False, 0, -1, 1, 1.5, 10**9, 2**63, 10**30, "", "7", "NaN", "\ud83d", "\0", [], {}, *BYTES]
NOISE = [b"", b"\n", b"\r\n", b"\n\n", b"\r", b"{", b"}", b'"', b"\\", b"\xff", b"data:", b"data: [DONE]\n\n"]
NOISE += [b": ping\n\n", b'data: {"error": {"message": "no"}}\n\n']


def places(value):
    """Each holder and key within a value."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@st.composite
def altered(draw, sound):
    """Sound JSON with a few values dropped, wrapped, made odd or copied from elsewhere in it."""
    root = copy.deepcopy(sound)
    for _ in range(draw(st.integers(1, 3))):
        everywhere = list(places(root))
        if not everywhere:
            break
        holder, key = draw(st.sampled_from(everywhere))
        other, name = draw(st.sampled_from(everywhere))
        match draw(st.sampled_from(["odd", "odd", "odd", "drop", "wrap", "copy", "add"])):
            case "drop":
                del holder[key]
            case "wrap":
                holder[key] = [holder[key]]
            case "odd":
                holder[key] = copy.deepcopy(draw(st.sampled_from(ODD)))
            case "add" if isinstance(holder, dict):
                holder[str(name)] = copy.deepcopy(other[name])
            case _:
                holder[key] = copy.deepcopy(other[name])
    return written(root)


def written(value):
    data = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
    for name, raw in BYTES.items():
        data = data.replace(f'"{name}"'.encode(), raw)
    return data


@st.composite
def damaged(draw, data):
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        data = data[:start] + draw(st.sampled_from(NOISE)) + data[start + draw(st.integers(0, 2)) :]
    return data


@st.composite
def streams(draw, format):
    if format == "ollama":
        events = [b'{"message":{"content":"Hi"},"done":false}\n', written(REPLIES[format]) + b"\n"]
    else:
        sound = as_stream(format, copy.deepcopy(REPLIES[format]), None)
        events = [event + b"\n\n" for event in sound.split(b"\n\n")[:-1]]
    index = draw(st.integers(0, len(events) - 1))
    name, brace, rest = events[index].partition(b"{")
    if brace:
        events[index] = name + draw(altered(json.loads(brace + rest))) + rest[len(rest.rstrip()) :]
    return draw(damaged(b"".join(events).replace(b"\n", draw(st.sampled_from([b"\n", b"\r\n"])))))


def is_bookable(reading):
    counts = [getattr(usage, name) for usage in reading.usage for name in usage.__struct_fields__]
    whole = all(count >= 0 for count in counts if not isinstance(count, str | None))
    return whole and (reading.charged or 0) >= 0 and (bool(reading.usage) or not reading.counted)


@pytest.mark.parametrize("format", REQUESTS)
@fuzzing
@given(data=st.data())
def test_a_request_is_read_or_refused(format, data):
    body = data.draw(altered(REQUESTS[format]) | damaged(written(REQUESTS[format])))
    with suppress(BadRequest):
        request = DIALECTS[format].read(body, {}, model="auto")
        assert all(part.text_bytes >= 0 for part in request.parts)
        assert request.choices >= 1 and (request.output_cap or 0) >= 0


@pytest.fixture(scope="module")
def engines():
    """The rig and its event loop, for tests that hypothesis runs many times over."""
    with asyncio.Runner() as runner:
        stack = AsyncExitStack()
        yield runner.run(stack.enter_async_context(running_rig())), runner.run
        runner.run(stack.aclose())


async def hear_out(rig, request):
    reply = await rig.start(request)
    if reply.events:
        async with aclosing(reply.events) as events:
            async for _ in events:
                pass


@pytest.mark.parametrize("format", REQUESTS)
@fuzzing
@given(engine=st.sampled_from(ENGINES), data=st.data())
def test_a_request_that_was_read_leaves_capped_or_fails_in_our_own_words(engines, format, engine, data):
    rig, run = engines
    provider = rig.use(engine)
    provider.reset()
    rig.cap, rig.attempts = 2000, []
    try:
        run(hear_out(rig, DIALECTS[format].read(data.draw(altered(REQUESTS[format])), {}, model="auto")))
    except (BadRequest, EngineFailure) as error:
        assert "litellm" not in str(error)
    if format != "embeddings":
        assert all(call.max_tokens is not None and call.max_tokens <= rig.cap for call in provider.calls)


@pytest.mark.parametrize("format", [name for name in REPLIES if name != "embeddings"])
@fuzzing
@given(data=st.data())
def test_any_stream_gives_the_same_bytes_and_reading_however_it_is_split(format, data):
    def metered(pieces):
        meter = DIALECTS[format].meter(Reading(), offer=OFFER)
        passed = b"".join(map(meter.feed, pieces)) + meter.end()
        return passed, meter.reading, meter.error, meter.finished

    stream = data.draw(streams(format))
    cuts = [0, *sorted(data.draw(st.sets(st.integers(0, len(stream)), max_size=8))), len(stream)]
    at_once = metered([stream])
    assert metered(stream[start:end] for start, end in pairwise(cuts)) == at_once
    assert metered(bytes([byte]) for byte in stream) == at_once
    assert is_bookable(at_once[1])


@pytest.mark.parametrize("format", REPLIES)
@fuzzing
@given(data=st.data())
def test_any_whole_reply_can_be_booked(format, data):
    meter = DIALECTS[format].meter(Reading(), offer=OFFER)
    meter.whole(data.draw(altered(REPLIES[format]) | damaged(written(REPLIES[format]))))
    assert is_bookable(meter.reading)


ERROR = {
    "error": {"code": 429, "type": "a", "message": "try again in 1m2.5s", "details": [{"retryDelay": "3s"}]}
}
DELAYS = st.sampled_from(
    ["", "-1", "1e999", "9" * 400, "0001-01-01", "9999-12-31T23:59:59-23:00", "0 Jan 0 0:0"]
)
DELAY_HEADERS = st.sampled_from(["retry-after", "retry-after-ms", "x-ratelimit-reset"])


@fuzzing
@given(altered(ERROR), st.integers(200, 599), st.dictionaries(DELAY_HEADERS, DELAYS))
def test_any_error_becomes_a_failure_that_can_be_shown(body, status, headers):
    for failure in (
        from_reply(OFFER, status, headers | {"x-ratelimit-remaining": "0"}, body, same_format=False),
        from_event(OFFER, body, same_format=False),
    ):
        assert 400 <= failure.status < 600 and 0 <= (failure.retry_after or 0) <= 32 * 86400
        assert json.loads(DIALECTS["gemini"].error_body(failure))["error"]["message"]


@fuzzing
@given(st.lists(st.sampled_from(["\ud83d", "\ude42", "\\", "ud83d", "u", '"', "🙂"])).map("".join))
def test_only_lone_surrogates_are_replaced(text):
    mended = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert decode(json.dumps(text).encode(), ANY_JSON) == mended


PIECES = [*"0159.,_ -+$ekmbsdhwM\n\0", "000", "99999999", "usd", "day", "min", "nan", "٣", "²", "\xa0"]
TYPED = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=80)


@fuzzing
@given(TYPED)
@example("9e99b")
def test_an_amount_is_in_range_or_refused(text):
    with suppress(ValueError):
        nanos = parse_usd(text)
        assert 0 <= nanos <= MOST_DOLLARS * DOLLAR
        assert nanos == parse_usd(format_usd(nanos, exact=True))
    with suppress(ValueError):
        assert 0 <= parse_count(text) <= MOST_COUNT


@fuzzing
@given(TYPED)
def test_a_window_is_in_range_or_refused(text):
    with suppress(ValueError):
        window = parse_window(text, ZoneInfo("UTC"))
        assert SECOND <= window.end(0) <= LONGEST


@fuzzing
@given(st.integers(SECOND, LONGEST))
def test_a_length_of_time_reads_back_as_itself(length):
    assert parse_duration(format_duration(length)) == length


# Their clocks change at or across midnight, or by half an hour.
ZONES = ("America/Havana", "America/Santiago", "America/Nuuk", "Australia/Lord_Howe", "Asia/Beirut")


@fuzzing
@given(
    st.sampled_from(["day", "week", "month"]),
    st.sampled_from(ZONES).map(ZoneInfo) | st.timezones(),
    st.integers(18_000 * DAY, 30_000 * DAY),
)
def test_calendar_windows_hold_every_moment_and_meet_end_to_end(period, zone, now):
    window = Calendar(period, zone)
    start, end = window.start(now), window.end(now)
    assert start <= now < end
    assert (window.start(start), window.start(end - 1), window.start(end)) == (start, start, end)

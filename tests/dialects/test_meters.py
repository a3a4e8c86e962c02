import json
import random
from itertools import pairwise

import pytest

from router.dialects import DIALECTS
from router.dialects import meter as meter_module
from router.errors import EngineFailure
from router.types import Engine, Offer, Reading, Usage

TEXT = 'A 🦊 said "usage": {"error": 1}\n\ndata: [DONE]'


def sse(*events, named=False, end="\n\n"):
    lines = (
        (f"event: {event['type']}{end[: len(end) // 2]}" if named else "")
        + f"data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}{end}"
        for event in events
    )
    return "".join(lines).encode()


def whole(format, body, offer=None):
    meter = DIALECTS[format].meter(Reading(), offer=offer)
    meter.whole(json.dumps(body).encode())
    return meter.reading


def streamed(format, *pieces, request=None):
    meter = DIALECTS[format].meter(Reading(), request)
    return b"".join(map(meter.feed, pieces)) + meter.end(), meter


def claude(start, *ends, **options):
    return sse(
        {"type": "message_start", "message": {"id": "id", "model": "claude", "usage": start}},
        {"type": "ping"},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
        *({"type": "message_delta", "usage": end} for end in ends),
        {"type": "message_stop"},
        **{"named": True} | options,
    )


def chunk(delta, finish=None):
    return {"id": "id", "choices": [{"delta": delta, "finish_reason": finish}], "usage": None}


def candidate(text, **fields):
    return {"responseId": "id", "candidates": [{"content": {"parts": [{"text": text}]}, **fields}]}


CHAT_USAGE = {"id": "id", "choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 40}}
RESPONSE_EVENTS = (
    {"type": "response.created", "response": {"id": "id", "usage": None}},
    {"type": "response.output_text.delta", "delta": TEXT},
    {
        "type": "response.completed",
        "response": {"id": "id", "usage": {"input_tokens": 10, "output_tokens": 40}},
    },
)
GEMINI_END = candidate("", finishReason="STOP") | {
    "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 30, "thoughtsTokenCount": 10}
}
OLLAMA_LINES = ({"message": {"content": TEXT}}, {"done": True, "prompt_eval_count": 10, "eval_count": 40})
CLAUDE_COUNTS = ({"input_tokens": 10, "output_tokens": 2}, {"output_tokens": 40})
STREAMS = [
    ("messages", claude(*CLAUDE_COUNTS)),
    ("messages", claude(*CLAUDE_COUNTS, named=False, end="\r\n\r\n")),
    ("chat", b": hello\n\n" + sse(chunk({"content": TEXT}), chunk({}, "stop"), CHAT_USAGE, "[DONE]")),
    ("chat", sse(chunk({"content": TEXT}), CHAT_USAGE | {"choices": chunk({}, "stop")["choices"]})),
    ("responses", sse(*RESPONSE_EVENTS, named=True)),
    ("responses", sse(*RESPONSE_EVENTS)),
    ("gemini", sse(candidate(TEXT), GEMINI_END, end="\r\n\r\n")),
    ("ollama", "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in OLLAMA_LINES).encode()),
]
every_stream = pytest.mark.parametrize(("format", "stream"), STREAMS, ids=[name for name, _ in STREAMS])


@every_stream
def test_a_stream_gives_the_same_bytes_and_reading_however_it_is_split(format, stream):
    passed, meter = streamed(format, stream)
    assert (passed, meter.started, meter.finished, meter.error) == (stream, True, True, None)
    assert (meter.reading.usage, meter.reading.counted) == ((Usage(input=10, output=40),), True)
    assert meter.reading.output_bytes == len(json.dumps(TEXT, ensure_ascii=False).encode()) - 2
    chance = random.Random(1)
    for count in [*range(1, 60), len(stream) - 1]:
        cuts = [0, *sorted(chance.sample(range(1, len(stream)), count)), len(stream)]
        again, other = streamed(format, *(stream[start:end] for start, end in pairwise(cuts)))
        assert (again, other.reading) == (stream, meter.reading)


@every_stream
def test_a_last_event_without_its_blank_line_still_counts(format, stream):
    _, meter = streamed(format, stream.rstrip())
    assert meter.finished
    assert meter.reading.counted


@every_stream
def test_a_damaged_stream_never_raises(format, stream):
    chance = random.Random(2)
    for _ in range(200):
        damaged = bytearray(stream)
        for _ in range(3):
            damaged[chance.randrange(len(damaged))] = chance.choice(b'{}[]":,\n-0\xff\\')
        _, meter = streamed(format, bytes(damaged))
        assert all(usage.input >= 0 and usage.output >= 0 for usage in meter.reading.usage)


def test_only_whole_events_are_passed_on():
    meter = DIALECTS["chat"].meter(Reading())
    assert [meter.feed(data) for data in (b": a\n\n: b", b"\n", b"\n")] == [b": a\n\n", b"", b": b\n\n"]


def test_an_endless_event_is_given_up(monkeypatch):
    monkeypatch.setattr(meter_module, "MOST_EVENT_BYTES", 2**20)
    with pytest.raises(EngineFailure, match="more than 1 MB"):
        streamed("chat", *[b"x" * 2**16] * 17)


@pytest.mark.parametrize("asked", [False, True])
def test_a_chat_client_sees_the_usage_chunk_only_if_it_asked(asked):
    body = {"model": "a", "messages": [{"role": "user"}], "stream_options": {"include_usage": asked}}
    request = DIALECTS["chat"].read(json.dumps(body).encode(), {})
    passed, meter = streamed("chat", STREAMS[2][1], request=request)
    assert (b"prompt_tokens" in passed, meter.reading.counted) == (asked, True)
    assert passed.endswith(b"[DONE]\n\n")


def test_claude_s_running_totals_overwrite_and_its_start_keeps_the_split_tier_speed_and_region():
    start = {"input_tokens": 10, "output_tokens": 2, "cache_creation_input_tokens": 300}
    start |= {"cache_creation": {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}}
    start |= {
        "service_tier": "priority",
        "speed": "fast",
        "inference_geo": "us",
        "cache_read_input_tokens": 7,
    }
    end = {"output_tokens": 40, "input_tokens": 90, "cache_read_input_tokens": None}
    end |= {"cache_creation_input_tokens": 350, "server_tool_use": {"web_search_requests": 2}}
    _, meter = streamed("messages", claude(start, {"output_tokens": 20}, end))
    counts = {"input": 90, "output": 40, "cache_read": 7, "cache_write": 150, "cache_write_long": 200}
    terms = {"service_tier": "priority", "speed": "fast", "region": "us"}
    assert meter.reading.usage == (Usage(**counts, **terms, web_searches=2),)


def test_a_claude_stream_cut_short_shows_its_input_but_is_not_counted():
    _, meter = streamed("messages", claude(CLAUDE_COUNTS[0]))
    assert (meter.reading.usage[0].input, meter.reading.counted) == (10, False)


def test_iterations_are_priced_instead_of_the_totals():
    steps = [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 50},
        {"type": "advisor_message", "model": "opus", "input_tokens": 70, "output_tokens": 7},
        {"type": "message", "model": "claude", "input_tokens": 10, "output_tokens": 5},
    ]
    usage = {"input_tokens": 10, "output_tokens": 5, "iterations": steps}
    usage |= {"server_tool_use": {"web_search_requests": 1}}
    assert whole("messages", {"id": "id", "model": "claude", "usage": usage}).usage == (
        Usage(input=900, output=50, web_searches=1),
        Usage(input=70, output=7, model="opus"),
        Usage(input=10, output=5),
    )


def test_openai_s_input_includes_reads_and_writes():
    details = {"cached_tokens": 500, "cache_write_tokens": 9000}
    details |= {"cache_write_tokens_details": {"ttl_30m_tokens": 6000, "ttl_12h_tokens": 3000}}
    usage = {"input_tokens": 10_000, "output_tokens": 9, "input_tokens_details": details}
    calls = [{"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page")]
    reading = whole("responses", {"id": "r", "usage": usage, "service_tier": "flex", "output": calls})
    counts = {"input": 500, "output": 9, "cache_read": 500, "cache_write": 6000, "cache_write_long": 3000}
    assert reading.usage == (Usage(**counts, web_searches=1, service_tier="flex"),)
    assert reading.reply_id == "r"


@pytest.mark.parametrize(
    ("extra", "expected"),
    [
        ({"prompt_cache_hit_tokens": 80}, Usage(input=20, output=10, cache_read=80)),
        ({"total_tokens": 150}, Usage(input=100, output=50)),
        ({"prompt_tokens_details": {"audio_tokens": 60}}, Usage(input=100, output=10, audio_input=60)),
        ({"completion_tokens": 0, "prompt_tokens_details": None}, Usage(input=100)),
    ],
)
def test_chat_usage_is_read_as_each_server_spells_it(extra, expected):
    assert whole("chat", {"usage": {"prompt_tokens": 100, "completion_tokens": 10} | extra}).usage == (
        expected,
    )


@pytest.mark.parametrize(
    ("stated", "charged"),
    [
        ({"cost": 0.000123456}, 123_456),
        ({"cost": 0}, 0),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 300_000_000),
        ({"cost": 0.1, "is_byok": True}, None),
        ({"cost": -1}, None),
        ({"cost": {"total": 1}}, None),
    ],
)
def test_openrouter_s_stated_cost_is_exact(stated, charged):
    engine = Engine(name="E", provider="openai", api_base="https://openrouter.ai/api/v1")
    offer = Offer(engine=engine, model="openai/m", context=1, max_output=1, abilities=frozenset())
    reading = whole("chat", {"usage": {"prompt_tokens": 1, "completion_tokens": 1} | stated}, offer)
    assert (reading.charged, reading.counted) == (charged, True)


def test_gemini_s_prompt_includes_the_cache_and_its_output_the_thoughts():
    usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 800, "candidatesTokenCount": 10}
    usage |= {"thoughtsTokenCount": 90, "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 50}]}
    reply = candidate("a", groundingMetadata={"webSearchQueries": ["x", "y", "x", ""]})
    assert whole("gemini", reply | {"usageMetadata": usage}).usage == (
        Usage(input=200, output=100, cache_read=800, audio_input=50, web_searches=2),
    )


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ("embeddings", {"usage": {"prompt_tokens": 8, "total_tokens": 8}}),
        ("gemini", {"embeddings": [], "usageMetadata": {"promptTokenCount": 8}}),
        ("ollama", {"embeddings": [], "prompt_eval_count": 8}),
    ],
)
def test_embeddings_have_input_alone(format, body):
    reading = whole(format, body)
    assert (reading.usage, reading.counted) == ((Usage(input=8),), True)


@pytest.mark.parametrize(
    ("format", "body"),
    [
        ("chat", {"usage": {}}),
        ("chat", {"usage": {"prompt_tokens": -1, "completion_tokens": 1}}),
        ("chat", {"usage": {"prompt_tokens": 1, "completion_tokens": 10**30}}),
        ("chat", {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "prompt_cache_hit_tokens": 2}}),
        ("messages", {"id": "id", "usage": {"input_tokens": 1.5, "output_tokens": 1}}),
        ("messages", {"id": "id"}),
        ("gemini", {"usageMetadata": {"promptTokenCount": 1, "cachedContentTokenCount": 2}}),
        ("ollama", {"done": True}),
    ],
)
def test_a_missing_or_impossible_count_leaves_the_call_to_be_estimated(format, body):
    reading = whole(format, body | {"answer": {"text": "12345", "content": "12345"}})
    assert (reading.usage, reading.counted, reading.output_bytes) == ((), False, 5)


@pytest.mark.parametrize(
    ("format", "event"),
    [
        ("messages", sse({"type": "error", "error": {"message": "no"}}, named=True)),
        ("chat", sse({"error": {"message": "no"}})),
        ("responses", sse({"type": "error", "message": "no"}, named=True)),
        ("responses", sse({"type": "response.failed", "response": {"error": {"message": "no"}}}, named=True)),
        ("gemini", json.dumps({"error": {"message": "no"}}, indent=2).encode()),
        ("ollama", b'{"error": "no"}\n'),
    ],
)
def test_an_error_after_200_is_noticed(format, event):
    _, meter = streamed(format, event)
    assert b'"no"' in meter.error
    assert not meter.started


OWN_STEP = {"type": "message", "input_tokens": 60, "output_tokens": 30}


@pytest.mark.parametrize(
    ("steps", "booked", "exact"),
    [
        ([{"type": "novelty"}], (100, 50), True),
        ([OWN_STEP, {"type": "novelty", "input_tokens": 1}], (100, 50), True),
        ([OWN_STEP, {"type": "novelty", "input_tokens": 900, "output_tokens": 1}], (960, 50), True),
        ([{"type": "compaction", "input_tokens": 900, "output_tokens": 9}], (1000, 59), True),
        ([OWN_STEP, {"type": "novelty", "input_tokens": {"text": 1}}], (100, 50), False),
        (["novelty"], (100, 50), False),
        ({"novelty": 1}, (100, 50), False),
    ],
)
def test_no_iteration_takes_a_call_below_its_totals(steps, booked, exact):
    totals = {"input_tokens": 100, "output_tokens": 50, "cache_read_input_tokens": 7, "iterations": steps}
    totals |= {"cache_creation": {"ephemeral_5m_input_tokens": 2, "ephemeral_1h_input_tokens": 3}}
    reading = whole("messages", {"id": "id", "usage": totals})
    classes = ("input", "output", "cache_read", "cache_write", "cache_write_long")
    sums = tuple(sum(getattr(usage, name) for usage in reading.usage) for name in classes)
    assert (sums, reading.counted) == ((*booked, 7, 2, 3), exact)


@pytest.mark.parametrize("format", ["chat", "messages", "responses"])
def test_a_reply_with_a_number_for_its_id_keeps_its_usage(format):
    reading = whole(format, {"id": 7, "usage": {"input_tokens": 10, "output_tokens": 40}})
    assert (reading.reply_id, reading.usage, reading.counted) == ("7", (Usage(input=10, output=40),), True)

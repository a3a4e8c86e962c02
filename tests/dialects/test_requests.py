import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from router.dialects import DIALECTS
from router.dialects.allowances import IMAGE, REMOTE_FILE, SERVER_TOOL_USES, WHOLE_IMAGE
from router.errors import BadRequest, TooLarge

HELLO = [{"role": "user", "content": "Hello"}]
SMALLEST = {
    "chat": {"model": "auto", "messages": HELLO},
    "messages": {"model": "auto", "messages": HELLO},
    "responses": {"model": "auto", "input": HELLO},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]},
    "embeddings": {"model": "text-embedding-3-small", "input": "Hello"},
}
DATA = "QUJD" * 25_000


def read(format, **fields):
    return DIALECTS[format].read(json.dumps(SMALLEST[format] | fields).encode(), {}, model="auto")


def said(format, *blocks):
    if format == "gemini":
        return read(format, contents=[{"role": "user", "parts": blocks}])
    return read(format, **{DIALECTS[format].history: [{"role": "user", "content": blocks}]})


def total(request, name):
    return sum(getattr(part, name) for part in request.parts)


@pytest.mark.parametrize("format", SMALLEST)
def test_a_field_that_nobody_has_heard_of_counts_as_input(format):
    plain, extended = read(format), read(format, future={"notes": "x" * 5000})
    assert total(extended, "text_bytes") - total(plain, "text_bytes") > 5000
    assert len(extended.parts) == len(plain.parts)


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("chat", {"tools": [{"type": "function", "function": {"name": "f", "description": DATA}}]}),
        ("chat", {"response_format": {"type": "json_schema", "json_schema": {"description": DATA}}}),
        ("chat", {"prediction": {"type": "content", "content": DATA}}),
        ("messages", {"system": DATA}),
        ("messages", {"messages": [{"role": "user", "content": [{"type": "future", "payload": DATA}]}]}),
        ("responses", {"instructions": DATA}),
        ("responses", {"input": DATA}),
        ("gemini", {"system_instruction": {"parts": {"text": DATA}}}),
        ("gemini", {"generation_config": {"response_schema": {"description": DATA}}}),
        ("embeddings", {"input": ["a", DATA]}),
    ],
)
def test_text_is_counted_wherever_it_is(format, fields):
    assert len(DATA) < total(read(format, **fields), "text_bytes") < len(DATA) + 300


def test_a_later_turn_keeps_the_digests_and_the_opening_of_the_earlier_ones():
    marked = {"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}
    more = [{"role": "assistant", "content": "Hi"}, {"role": "user", "content": "Go on"}]
    first, second = read("messages"), read("messages", messages=HELLO + more, max_tokens=9, stream=True)
    assert second.parts[: len(first.parts)] == first.parts
    assert first.opening == second.opening == said("messages", marked).opening
    assert first.opening != said("messages", {"type": "text", "text": "Other"}).opening
    assert (first.follows_up, second.follows_up, second.user_texts) == (False, True, ["Go on"])


PNG = {"type": "base64", "media_type": "image/png", "data": DATA}


@pytest.mark.parametrize(
    ("format", "block"),
    [
        ("chat", {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}}),
        ("chat", {"type": "image_url", "image_url": "https://example.com/a.png"}),
        ("messages", {"type": "image", "source": PNG}),
        ("messages", {"type": "image", "source": {"type": "file", "file_id": "file_1"}}),
        ("messages", {"type": "tool_result", "content": [{"type": "image", "source": PNG}]}),
        ("responses", {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"}),
        ("responses", {"type": "input_image", "file_id": "file-1"}),
        ("gemini", {"inlineData": {"mimeType": "image/png", "data": DATA}}),
        ("gemini", {"inline_data": {"mime_type": "image/png", "data": DATA}}),
        (
            "gemini",
            {"functionResponse": {"parts": [{"inlineData": {"mimeType": "image/png", "data": DATA}}]}},
        ),
    ],
)
def test_an_image_gets_its_allowance_and_is_not_counted_as_text(format, block):
    request = said(format, block)
    assert request.needs == {"images"}
    assert total(request, "attachment_tokens") == IMAGE.most
    assert total(request, "text_bytes") < 300


@pytest.mark.parametrize(
    ("format", "block"),
    [
        ("chat", {"type": "file", "file": {"file_id": "file-1"}}),
        ("chat", {"type": "file", "file": {"file_data": "https://example.com/a.pdf"}}),
        ("messages", {"type": "document", "source": {"type": "url", "url": "https://example.com/a.pdf"}}),
        ("responses", {"type": "input_file", "file_url": "https://example.com/a.pdf"}),
        ("gemini", {"file_data": {"file_uri": "files/1", "mime_type": "application/pdf"}}),
    ],
)
def test_a_document_of_unknown_size_gets_the_stated_allowance(format, block):
    request = said(format, block)
    assert (request.needs, total(request, "attachment_tokens")) == ({"documents"}, REMOTE_FILE.most)


def test_a_plain_text_document_is_text():
    request = said("messages", {"type": "document", "source": {"type": "text", "data": DATA}})
    assert not request.needs
    assert total(request, "text_bytes") > len(DATA)


def test_audio_is_held_by_its_size():
    request = said("chat", {"type": "input_audio", "input_audio": {"data": DATA, "format": "mp3"}})
    assert request.needs == {"audio"}
    assert 75 * 32 < total(request, "attachment_tokens") < len(DATA) / 10


def test_an_escaped_name_hides_nothing():
    body = (
        rb'{"model":"a","max_\u0074okens":7,"messages":[{"role":"user","content":[{"type":"\u0069mage"}]}]}'
    )
    request = DIALECTS["messages"].read(body, {})
    assert (request.output_cap, request.needs) == (7, {"images"})


@pytest.mark.parametrize(
    ("format", "fields", "cap", "choices"),
    [
        ("chat", {"max_tokens": 9, "max_completion_tokens": 70, "n": 3}, 9, 3),
        ("chat", {"max_tokens": None}, None, 1),
        ("messages", {"max_tokens": 0}, 0, 1),
        ("responses", {"max_output_tokens": 64}, 64, 1),
        ("gemini", {"generationConfig": {"maxOutputTokens": 5, "candidateCount": 2}}, 5, 2),
        ("gemini", {"generation_config": {"max_output_tokens": "5", "candidate_count": 2}}, 5, 2),
    ],
)
def test_the_cap_and_the_choices_are_read_in_every_spelling(format, fields, cap, choices):
    request = read(format, **fields)
    assert (request.output_cap, request.choices) == (cap, choices)


@pytest.mark.parametrize(
    ("format", "fields", "lifetime"),
    [
        ("messages", {}, "none"),
        ("messages", {"cache_control": {"type": "ephemeral"}}, "short"),
        ("messages", {"system": [{"type": "text", "text": "s", "cache_control": {"ttl": "1h"}}]}, "long"),
        ("messages", {"tools": [{"name": "f", "cache_control": {"ttl": "1h"}}], "cache_control": {}}, "long"),
        ("chat", {"messages": [{"role": "user", "content": "a", "cache_control": {"ttl": "1h"}}]}, "long"),
        ("responses", {"prompt_cache_options": {"ttl": "12h"}}, "long"),
    ],
)
def test_the_longest_lived_cache_mark_counts(format, fields, lifetime):
    assert read(format, **fields).cache_writes == lifetime


@pytest.mark.parametrize(
    ("format", "fields", "uses"),
    [
        ("messages", {"tools": [{"type": "web_search_20260318", "max_uses": 8}, {"name": "Read"}]}, 8),
        ("messages", {"tools": [{"type": "bash_20250124"}]}, 0),
        ("messages", {"mcp_servers": [{"type": "url"}]}, SERVER_TOOL_USES),
        ("chat", {"web_search_options": {}}, 1),
        ("responses", {"tools": [{"type": "web_search"}]}, SERVER_TOOL_USES),
        ("responses", {"tools": [{"type": "web_search"}], "max_tool_calls": 30}, 30),
        ("gemini", {"tools": {"google_search": {}}}, SERVER_TOOL_USES),
    ],
)
def test_tools_that_the_provider_runs_get_an_allowance(format, fields, uses):
    assert read(format, **fields).server_tools == uses


def test_an_advisor_is_noted_with_its_model_and_uses():
    request = read("messages", tools=[{"type": "advisor_20260301", "model": "opus", "max_uses": 2}])
    assert request.advisors == (("opus", 2),)


def test_an_image_at_its_original_size_gets_a_larger_allowance():
    for detail, allowed in (("high", IMAGE), ("original", WHOLE_IMAGE)):
        picture = {"url": "data:image/png;base64,QUJD", "detail": detail}
        requests = (
            said("chat", {"type": "image_url", "image_url": picture}),
            said("responses", {"type": "input_image", "file_id": "file-1", "detail": detail}),
        )
        assert [total(request, "attachment_tokens") for request in requests] == [allowed.most] * 2


def test_codex_s_tools_are_found_in_its_input():
    tools = [{"type": "namespace", "name": "n", "tools": [{"type": "custom"}, {"type": "web_search"}]}]
    loop = [{"type": "custom_tool_call", "call_id": "c"}, {"type": "custom_tool_call_output", "output": "ok"}]
    request = read("responses", input=[{"type": "additional_tools", "tools": tools}, *HELLO, *loop])
    assert (request.needs, request.server_tools) == ({"tools"}, SERVER_TOOL_USES)
    assert (request.in_tool_loop, request.follows_up, request.user_texts) == (True, True, ["Hello"])


@pytest.mark.parametrize(
    ("beside", "words"), [("<system-reminder>x</system-reminder>", ["Hello"]), ("Stop", ["Stop"])]
)
def test_text_beside_a_tool_result_is_the_human_s_unless_it_is_a_reminder(beside, words):
    result = {"role": "user", "content": [{"type": "tool_result"}, {"type": "text", "text": beside}]}
    turns = [*HELLO, {"role": "assistant", "content": "a"}, result, {"role": "system", "content": "b"}]
    request = read("messages", messages=turns)
    assert (request.user_texts, request.in_tool_loop) == (words, True)


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("responses", {"previous_response_id": "kept"}),
        ("responses", {"conversation": {"id": "kept"}, "input": []}),
        ("responses", {"input": [{"type": "item_reference", "id": "kept"}]}),
        ("messages", {"thread": {"type": "continue", "previous_message_id": "kept"}}),
        ("gemini", {"cached_content": "kept"}),
    ],
)
def test_history_that_a_provider_keeps_is_named(format, fields):
    assert read(format, **fields).kept_history == "kept"


@pytest.mark.parametrize(
    ("format", "fields"),
    [
        ("chat", {"response_format": {"type": "json_object"}}),
        ("messages", {"output_config": {"format": {"type": "json_schema"}}}),
        ("responses", {"text": {"format": {"type": "json_schema"}}}),
        ("gemini", {"generationConfig": {"response_mime_type": "application/json"}}),
    ],
)
def test_structured_output_is_a_need(format, fields):
    assert read(format, **fields).needs == {"json"}


def test_the_tier_speed_and_region_asked_for_are_read():
    request = read("messages", service_tier="auto", speed="fast", inference_geo="us")
    assert (request.service_tier, request.speed, request.region) == ("auto", "fast", "us")


def test_a_wrapped_count_request_is_read_as_the_request_within():
    body = json.dumps({"generate_content_request": {"model": "models/x", **SMALLEST["gemini"]}}).encode()
    assert DIALECTS["gemini"].read(body, {}, model="auto").user_texts == ["Hello"]


@pytest.mark.parametrize(
    ("format", "fields", "cause"),
    [
        ("chat", {"model": None}, "model is missing"),
        ("chat", {"messages": []}, "messages is missing or empty"),
        ("chat", {"messages": [{"content": "a"}]}, r"messages\[0\] has no role"),
        ("chat", {"messages": [{"role": "user", "content": 5}]}, r"messages\[0\].content"),
        ("chat", {"max_tokens": -1}, "max_tokens"),
        ("chat", {"stream": "yes"}, "stream"),
        ("chat", {"n": 1000}, "n has the wrong shape"),
        ("chat", {"MAX_TOKENS": 10**6}, "write it as 'max_tokens'"),
        ("chat", {"best_of": 20}, "past its cap"),
        ("chat", {"models": ["dear/model"]}, "another price"),
        ("messages", {"thinking": {"budget_tokens": "many"}}, "thinking.budget_tokens"),
        ("responses", {"background": True}, "/v1/jobs"),
        ("responses", {"tools": [{"type": "image_generation"}]}, "billed outside"),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}, "billed"),
        ("gemini", {"generationConfig": {}, "generation_config": {}}, "given twice"),
        ("gemini", {"generationConfig": {"maxOutputTokens": 1, "max_output_tokens": 9}}, "given twice"),
        ("embeddings", {"input": []}, "input is missing"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(format, fields, cause):
    with pytest.raises(BadRequest, match=cause):
        read(format, **fields)


@pytest.mark.parametrize("format", SMALLEST)
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "empty"),
        (b'{"model": ', "not valid JSON"),
        (b'{"\xff": 1}', "not valid JSON"),
        (b"[1]", "wrong shape"),
        (b'{"a":' + b"[" * 10**6 + b"]" * 10**6 + b"}", "nested too deeply"),
    ],
    ids=["empty", "cut", "bytes", "list", "deep"],
)
def test_a_body_that_is_no_json_object_is_refused(format, body, cause):
    with pytest.raises(BadRequest, match=cause):
        DIALECTS[format].read(body, {}, model="auto")


def test_a_body_of_countless_small_objects_is_refused_before_it_is_decoded():
    with pytest.raises(TooLarge, match="500,000"):
        said("chat", *[{}] * 600_000)


NAMES = st.sampled_from(
    [
        *("model", "messages", "input", "contents", "role", "content", "type", "text", "parts", "tools"),
        *("source", "data", "url", "image_url", "file", "output", "id", "cache_control", "ttl", "system"),
        *("thinking", "generationConfig", "thinking_config", "inlineData", "functionResponse", "prompt"),
        *("stream_options", "conversation", "context_management", "edits", "function", "tool_calls"),
    ]
)
WORDS = st.sampled_from(["user", "assistant", "image", "document", "text", "tool_result", "web_search", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.dictionaries(NAMES, VALUES, max_size=2), st.dictionaries(NAMES, VALUES, max_size=3))
def test_any_json_is_read_or_refused(fields, turn):
    for format in SMALLEST:
        try:
            request = read(format, **{DIALECTS[format].history: [{"role": "user", **turn}]} | fields)
        except BadRequest:
            continue
        assert all(part.text_bytes >= 0 for part in request.parts)


def test_a_history_that_was_read_before_is_measured_the_same_again():
    image = {"type": "image", "source": {"type": "base64", "data": DATA}}
    call = {"type": "tool_use", "id": "t", "name": "look", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": "seen"}
    turns = [call, result | {"content": [image]}, call | {"cache_control": {"ttl": "1h"}}, result]
    history = HELLO + [
        {"role": "user" if number % 2 else "assistant", "content": [block]}
        for number, block in enumerate(turns)
    ]
    first, again = read("messages", messages=history), read("messages", messages=history)
    assert first == again
    assert (again.in_tool_loop, again.cache_writes, again.needs) == (True, "long", {"images"})

"""Servers that copy a format loosely still give a usable answer, and are booked exactly."""

import json

import pytest

from router.clients import refusal
from router.dialects import DIALECTS
from router.errors import EngineFailure
from router.types import Usage
from tests.engines.translation_rig import ENGINES, FORMATS, question
from tests.engines.translation_sdks import SDKS
from tests.simulated import Failure, Reply, Tokens

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
TOKENS = Tokens(input=10, output=40)


def counts(reading):
    return reading.counted, [(usage.input, usage.output) for usage in reading.usage]


@both_ways
@pytest.mark.parametrize(
    "omitted", [("id",), ("stop_reason",), ("id", "type", "model", "role", "stop_reason")]
)
async def test_a_messages_reply_needs_only_its_content_and_usage(rig, omitted, stream):
    rig.use("claude").default = Reply("Fine.", tokens=TOKENS, omit_fields=omitted)
    for format in FORMATS:
        assert "Fine." in str(await rig.send(format, question(format), stream=stream))
        assert counts(rig.reading) == (True, [(10, 40)])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("engine", ENGINES)
async def test_a_whole_reply_to_a_streamed_request_reaches_the_client_as_a_stream(rig, engine, format):
    calls = [("read", {"path": "é.txt"}), ("read", {})]
    provider = rig.use(engine).script(
        Reply("Looking 🙂", thinking="Hm.", tool_calls=calls, tokens=TOKENS, unstreamed=True),
        Reply("Done.", tokens=TOKENS, unstreamed=True),
    )
    async with SDKS[format](rig.url, stream=True, tools=True) as sdk:
        first = await sdk.ask("Read them.")
        second = await sdk.report("alpha", "beta")
    assert (first.text, first.calls, first.usage, second.text) == ("Looking 🙂", calls, (10, 0, 40), "Done.")
    assert counts(rig.reading) == (True, [(10, 40)])
    assert not provider.refused


@pytest.mark.parametrize("format", ["gemini", "chat"])
async def test_gemini_s_list_of_events_reaches_the_client_as_a_stream(rig, format):
    first = {"candidates": [{"content": {"parts": [{"text": "One"}]}}]}
    last = {"candidates": [{"content": {"parts": [{"text": "Two"}]}, "finishReason": "STOP"}]}
    last["usageMetadata"] = {"promptTokenCount": 10, "candidatesTokenCount": 40}
    rig.use("gemini").script(Failure(200, body=json.dumps([first, last], indent=2).encode()))
    events = str(await rig.send(format, question(format), stream=True))
    assert ("One" in events, "Two" in events, *counts(rig.reading)) == (True, True, True, [(10, 40)])


async def test_a_whole_reply_that_holds_no_answer_is_an_error_and_is_still_booked(rig):
    body = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 10, "completion_tokens": 40}}
    rig.use("openai").script(Failure(200, body=body))
    with pytest.raises(EngineFailure, match="is neither a stream nor an answer"):
        await rig.send("chat", question("chat"), stream=True)
    assert (rig.reading.billable, *counts(rig.reading)) == (True, True, [(10, 40)])


@pytest.mark.parametrize(
    ("model", "charged"), [("openrouter/some/model", 2 * 10**9), ("hosted_vllm/m", None), ("openai/m", None)]
)
async def test_only_openrouter_s_stated_cost_is_taken_for_dollars(rig, model, charged):
    rig.use("compatible", model).default = Reply(tokens=TOKENS, usage={"cost": 2})
    for format in ("chat", "messages"):
        await rig.send(format, question(format))
        assert rig.reading.charged == charged


@both_ways
@pytest.mark.parametrize(("model", "searches"), [("gpt-5-search-api", 1), ("gpt-6.2-sol", 0)])
async def test_a_search_model_owes_its_fee_though_it_cites_nothing(rig, model, searches, stream):
    rig.use("openai", f"openai/{model}")
    for format in ("chat", "messages"):
        await rig.send(format, question(format), stream=stream)
        assert [usage.web_searches for usage in rig.reading.usage] == [searches]


async def test_a_search_is_owed_even_if_the_count_never_comes(rig):
    rig.use("openai", "openai/gpt-5-search-api").script(Reply(omit_usage=True))
    await rig.send("chat", question("chat"), stream=True)
    assert (rig.reading.counted, rig.reading.usage) == (False, (Usage(web_searches=1),))


@pytest.mark.parametrize(
    ("engine", "error", "status"),
    [
        ("claude", Failure.spend_limit(), 402),
        ("claude", Failure(400, "Your credit balance is too low to access the Anthropic API."), 402),
        ("compatible", Failure(402, "Insufficient Balance"), 402),
        ("openai", Failure.insufficient_quota(), 402),
        ("gemini", Failure.daily_quota(), 429),
    ],
)
async def test_a_billing_error_is_not_translated_into_one_that_clients_retry(rig, engine, error, status):
    rig.use(engine, relay=False).script(error)
    with pytest.raises(EngineFailure) as raised:
        await rig.send("chat", question("chat"))
    assert (raised.value.kind, refusal(raised.value, {}, "chat").status) == ("exhausted", status)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("engine", ["claude", "openai"])
async def test_half_an_emoji_in_a_request_becomes_a_replacement_character(rig, engine, format):
    provider = rig.use(engine)
    named = {} if format == "gemini" else {"model": "auto"}
    body = json.dumps(question(format, "cut \ud83d, \ude42, whole 🙂, plain \\ud83d") | named).encode()
    await rig.start(DIALECTS[format].read(body, {}, model="auto"))
    assert "cut \ufffd, \ufffd, whole 🙂, plain \\ud83d" in provider.calls[0].text


@both_ways
@pytest.mark.parametrize("engine", ENGINES)
async def test_half_an_emoji_in_a_reply_loses_neither_the_answer_nor_the_count(rig, engine, stream):
    rig.use(engine).default = Reply("Cut \ud83d", tokens=TOKENS)
    for format in FORMATS:
        assert "Cut" in str(await rig.send(format, question(format), stream=stream))
        assert counts(rig.reading) == (True, [(10, 40)])

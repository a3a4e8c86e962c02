"""A translated call costs no more than its hold, and no more than it must."""

import pytest
from msgspec.structs import replace

from router.errors import EngineFailure
from router.types import Usage
from tests.engines.translation_rig import ENGINES, FORMATS, question
from tests.simulated import Reply, Tokens

LONG_MARK = {"type": "ephemeral", "ttl": "1h"}


def thinking_hard(format):
    return (
        question(format)
        | {
            "chat": {"reasoning_effort": "xhigh", "max_tokens": 60_000, "temperature": 1.5, "top_p": 0.5},
            "messages": {"thinking": {"type": "enabled", "budget_tokens": 31_999}, "temperature": 0},
            "responses": {"reasoning": {"effort": "minimal", "summary": "auto"}, "max_output_tokens": 60_000},
            "gemini": {
                "generationConfig": {"thinkingConfig": {"thinkingBudget": 8192}, "temperature": 0, "topK": 3}
            },
        }[format]
    )


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        *((engine, None) for engine in ENGINES),
        ("claude", "anthropic/claude-haiku-4-5"),
        ("claude", "anthropic/claude-haiku-5-5"),
        ("openai", "openai/gpt-4o"),
        ("gemini", "gemini/gemini-2.5-flash"),
        ("compatible", "openai/some-local-model"),
        ("compatible", "openrouter/some/model"),
        ("compatible", "hosted_vllm/some-model"),
    ],
)
async def test_the_cap_reaches_the_provider_with_thinking_and_sampling_fitted(rig, engine, model):
    provider = rig.use(engine, model, relay=False, **{"formats": ("chat",)} if engine == "compatible" else {})
    for rig.cap in (100, 2000):
        for format in FORMATS:
            await rig.send(format, thinking_hard(format))
            call = provider.calls[-1]
            assert call.max_tokens == rig.cap
            assert (
                call.body.get("generationConfig", {}).get("thinkingConfig", {}).get("thinkingBudget", 0)
                < rig.cap
            )


@pytest.mark.parametrize("format", FORMATS)
async def test_an_engine_that_cannot_think_is_not_asked_to(rig, format):
    provider = rig.use("ollama")
    await rig.send(format, thinking_hard(format))
    rig.offer = replace(rig.offer, abilities=frozenset())
    await rig.send(format, thinking_hard(format))
    assert [call.body.get("think") for call in provider.calls] == [True, None]


@pytest.mark.parametrize("engine", ["claude", "gemini", "ollama"])
async def test_fields_that_would_raise_the_price_or_redirect_the_call_stay_behind(rig, engine):
    provider = rig.use(engine)
    dear = {"speed": "fast", "inference_geo": "us", "service_tier": "priority", "cached_content": "c"}
    await rig.send(
        "chat", question("chat") | dear | {"extra_body": {"max_tokens": 99_999}, "api_key": "other"}
    )
    assert not any(
        word in provider.calls[0].raw.decode() for word in ("fast", "geo", "tier", "ached", "999", "other")
    )


async def test_a_web_search_is_limited_to_the_uses_that_are_held(rig):
    claude = rig.use("claude")
    await rig.send("chat", question("chat") | {"web_search_options": {"search_context_size": "high"}})
    assert [tool["max_uses"] for tool in claude.calls[0].body["tools"]] == [1]
    openai = rig.use("openai")
    search = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
    await rig.send("messages", question("messages") | {"tools": [search]})
    assert (openai.calls[0].body["max_tool_calls"], len(openai.calls[0].body["tools"])) == (3, 1)
    gemini = rig.use("gemini")
    with pytest.raises(EngineFailure, match="a web search"):
        await rig.send("messages", question("messages") | {"tools": [search]})
    await rig.send("messages", question("messages") | {"tools": [search | {"max_uses": 8}]})
    assert [call.body["tools"] for call in gemini.calls] == [[{"googleSearch": {}}]]


@pytest.mark.parametrize("engine", ["gemini", "openai", "ollama", "compatible"])
async def test_cache_marks_go_to_claude_alone(rig, engine):
    provider = rig.use(engine)
    marked = [{"type": "text", "text": "Rules. " * 2000, "cache_control": LONG_MARK}]
    tools = [{"name": "look", "input_schema": {"type": "object"}, "cache_control": LONG_MARK}]
    await rig.send(
        "messages", {"system": marked, "messages": [{"role": "user", "content": marked}], "tools": tools}
    )
    [call] = provider.requests
    assert b"cache" not in call.raw.lower()


async def test_a_client_s_own_marks_are_kept_and_none_are_added_to_a_single_question(rig):
    claude = rig.use("claude")
    await rig.send("chat", question("chat", "Words. " * 2000))
    marked = [{"type": "text", "text": "Rules. " * 2000, "cache_control": LONG_MARK}]
    turns = [{"role": role, "content": "Hm."} for role in ("user", "assistant", "user")]
    await rig.send("chat", {"messages": [{"role": "system", "content": marked}, *turns]})
    assert [(tokens.cache_write, tokens.cache_write_long) for _, tokens in claude.billed] == [
        (0, 0),
        (0, 3500),
    ]


@pytest.mark.parametrize("calls_a_turn", [1, 15])
async def test_a_thirty_turn_agent_loop_on_claude_costs_at_most_a_third(rig, calls_a_turn):
    claude = rig.use("claude")
    claude.default = Reply("Next.", thinking="Hm.", tool_calls=[("read", {"path": "a.py"})] * calls_a_turn)
    messages = [{"role": "system", "content": "Rules. " * 4000}, {"role": "user", "content": "Fix it."}]
    tools = [{"type": "function", "function": {"name": "read"}}]
    for _ in range(30):
        answer = (await rig.send("chat", {"messages": messages, "tools": tools}))["choices"][0]["message"]
        code = "code " * (600 // calls_a_turn)
        messages += [
            answer,
            *({"role": "tool", "tool_call_id": c["id"], "content": code} for c in answer["tool_calls"]),
        ]
    bills = [tokens for _, tokens in claude.billed]
    # At the older models' rates, whose cache reads are the dearest.
    paid = sum(3 * t.input + 0.3 * t.cache_read + 3.75 * t.cache_write + 15 * t.output for t in bills)
    assert paid <= sum(3 * t.prompt + 15 * t.output for t in bills) / 3
    assert not claude.refused and not any(t.cache_write_long for t in bills)


async def test_a_chat_client_sees_claude_s_cached_tokens_within_the_prompt(rig):
    rig.use("claude").script(Reply(tokens=Tokens(input=10, cache_read=900, cache_write=90, output=40)))
    usage = (await rig.send("chat", question("chat")))["usage"]
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (1000, 900)


async def test_a_messages_client_sees_the_classes_apart(rig):
    rig.use("openai").script(Reply(tokens=Tokens(input=10, cache_read=900, cache_write=90, output=40)))
    *_, last_delta, _ = await rig.send("messages", question("messages"), stream=True)
    assert last_delta["usage"] == {
        "input_tokens": 10,
        "cache_read_input_tokens": 900,
        "cache_creation_input_tokens": 90,
        "output_tokens": 40,
    }


async def test_a_chat_stream_that_asks_for_no_usage_is_booked_and_sees_none(rig):
    rig.use("claude").script(Reply(tokens=Tokens(input=10, output=40)))
    events = await rig.send("chat", question("chat"), stream=True)
    assert all(event["choices"] and "usage" not in event for event in events)
    assert [replace(usage, service_tier=None) for usage in rig.reading.usage] == [Usage(input=10, output=40)]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_missing_count_is_never_invented_for_the_ledger(rig, engine, stream):
    rig.use(engine).script(Reply("Four words in all.", omit_usage=True))
    await rig.send(
        "gemini" if engine != "gemini" else "chat",
        question("gemini" if engine != "gemini" else "chat"),
        stream=stream,
    )
    assert (rig.reading.billable, rig.reading.counted, rig.reading.usage) == (True, False, ())
    assert rig.reading.output_bytes >= 18


async def test_claude_behind_openrouter_gets_marks_too(rig):
    provider = rig.use("compatible", "openrouter/anthropic/claude-sonnet-5-6")
    await rig.send(
        "responses", {"input": [{"role": role, "content": "Hm."} for role in ("user", "assistant", "user")]}
    )
    assert provider.calls[0].body["messages"][-1]["content"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("relay", [False, True], ids=["translated", "relayed"])
@pytest.mark.parametrize(
    ("engine", "formats"), [*((engine, None) for engine in ENGINES), ("openai", ("responses",))]
)
async def test_no_call_leaves_with_a_cap_above_the_one_that_is_held(rig, engine, formats, relay):
    provider = rig.use(engine, relay=relay, **{"formats": formats} if formats else {})
    bodies = [(format, thinking_hard(format)) for format in FORMATS]
    bodies += [("messages", body | {"max_tokens": 0}) for body in (question("messages"), bodies[1][1])]
    for rig.cap in (1, 15, 16, 1025):
        for format, body in bodies:
            try:
                await rig.send(format, body)
            except EngineFailure as failure:
                # OpenAI's Responses takes no cap below 16.
                assert min(rig.cap, body.get("max_tokens", 16)) < 16
                assert (engine, rig.reading.billable) == ("openai", False)
                assert failure.kind == ("client" if relay and format == "responses" else "unfit")
            else:
                sent = provider.calls[-1].max_tokens
                assert sent is not None and sent <= rig.cap, (format, body)


async def test_a_cap_of_nothing_warms_claude_s_cache_and_is_one_token_elsewhere(rig):
    for engine, sent in (("claude", 0), ("gemini", 1), ("ollama", 1), ("compatible", 1)):
        provider = rig.use(engine)
        await rig.send("messages", question("messages") | {"max_tokens": 0})
        assert provider.calls[0].max_tokens == sent

"""How a translated call begins, breaks and ends."""

import asyncio
import base64
import json
import struct
import subprocess
import sys

import pytest
from msgspec.structs import replace

from router.errors import EngineFailure
from router.types import Usage
from tests.engines.translation_rig import ENGINES, FORMATS, offer, question, read
from tests.engines.translation_sdks import SDKS
from tests.simulated import Failure, Reply, Tokens

each_format = pytest.mark.parametrize("format", FORMATS)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def use(rig, engine):
    """`elsewhere` is a provider with no dialect here."""
    if engine == "elsewhere":
        return rig.use("compatible", "together_ai/some-model", formats=())
    return rig.use(engine, relay=False)


every_engine = pytest.mark.parametrize("engine", [*ENGINES, "elsewhere"])


def test_the_facade_imports_neither_aiohttp_nor_litellm():
    code = "import sys, router.engines; sys.exit(bool({'aiohttp', 'litellm'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@every_engine
@both_ways
async def test_an_error_status_is_free_and_shows_no_key(rig, engine, stream):
    provider = use(rig, engine)
    provider.script(Failure.leaking(provider.key or "none"))
    with pytest.raises(EngineFailure) as raised:
        await rig.start(read("messages", question("messages"), stream=stream))
    assert (raised.value.kind, raised.value.original, rig.reading.billable) == ("transient", None, False)
    assert str(provider.key) not in str(raised.value) and len(provider.calls) == 1


@every_engine
async def test_an_error_event_before_any_content_can_still_fail_over(rig, engine):
    use(rig, engine).script(Reply(error_after=0))
    with pytest.raises(EngineFailure):
        await rig.start(read("chat", question("chat"), stream=True))
    assert not rig.reading.billable


@every_engine
@pytest.mark.parametrize("fault", ["break_after", "error_after"])
async def test_a_broken_stream_is_never_passed_off_as_whole(rig, engine, fault):
    use(rig, engine).script(Reply(chunks=9, gap=0.001, **{fault: 3}))
    reply, seen = await rig.start(read("messages", question("messages"), stream=True)), b""
    with pytest.raises(EngineFailure):
        async for events in reply.events:
            seen += events
    assert b"tok" in seen and b"message_stop" not in seen
    assert rig.reading.billable and rig.reading.output_bytes and not rig.reading.counted


@every_engine
@each_format
async def test_words_go_out_as_they_come_and_leaving_cancels_the_call(rig, engine, format):
    provider = use(rig, engine).script(Reply(chunks=["one", " two", " three", " four"], stall_after=3))
    reply, seen = await rig.start(read(format, question(format), stream=True)), b""
    async with asyncio.timeout(20):
        while b" three" not in seen:
            seen += await anext(reply.events)
        await reply.events.aclose()
        while provider.open_streams:
            await asyncio.sleep(0.005)
    assert rig.reading.billable and not rig.reading.counted


@each_format
async def test_a_stream_that_comes_a_byte_at_a_time_reads_the_same(rig, format):
    use(rig, "claude").script(Reply("a 🙂 b", byte_at_a_time=True, tokens=Tokens(input=7, output=3)))
    async with SDKS[format](rig.url, stream=True) as sdk:
        said = await sdk.ask("Smile.")
    assert (said.text, said.usage) == ("a 🙂 b", (7, 0, 3))


@pytest.mark.parametrize("engine", ENGINES)
@both_ways
async def test_an_answer_cut_by_the_cap_says_so(rig, engine, stream):
    provider, rig.cap = use(rig, engine), 20
    provider.default = Reply("word " * 100)
    for format, reason in zip(FORMATS, ("length", "max_tokens", "incomplete", "MAX_TOKENS"), strict=True):
        assert f'"{reason}"' in json.dumps(await rig.send(format, question(format), stream=stream))


@each_format
@both_ways
async def test_an_empty_answer_is_still_a_whole_one(rig, format, stream):
    use(rig, "ollama").script(Reply(""))
    async with SDKS[format](rig.url, stream=stream) as sdk:
        assert (await sdk.ask("Hush.")).text == ""


async def test_several_choices_arrive_whole_and_are_refused_in_a_stream(rig):
    use(rig, "gemini").script(Reply("a b c"))
    reply = await rig.send("chat", question("chat") | {"n": 2})
    assert [choice["message"]["content"] for choice in reply["choices"]] == ["a b c"] * 2
    with pytest.raises(EngineFailure, match="several answers in one stream"):
        await rig.send("chat", question("chat") | {"n": 2}, stream=True)


def call(name, arguments, **fields):
    return {"index": 0, "function": {"name": name, "arguments": arguments}, **fields}


ODD_STREAMS = {
    "text and whole calls in one chunk": [
        {
            "content": "On it.",
            "tool_calls": [call("read", '{"path": "first"}', id="a"), call("read", "{}", id="b", index=1)],
        }
    ],
    "one index for every call": [
        {"content": "On it."},
        {"tool_calls": [call("read", '{"path": "first"}', id="a")]},
        {"tool_calls": [call("read", "{}", id="b")]},
    ],
    "no ids, and the name repeated": [
        {"content": "On it."},
        *({"tool_calls": [call("read", piece)]} for piece in ('{"path"', ': "fi', 'rst"}')),
        {"tool_calls": [call("read", "{}", index=1)]},
    ],
}


@each_format
@pytest.mark.parametrize("deltas", ODD_STREAMS.values(), ids=ODD_STREAMS)
async def test_a_client_rebuilds_calls_however_a_server_streams_them(rig, format, deltas):
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    use(rig, "compatible").script(Failure(200, body=body.encode()))
    async with SDKS[format](rig.url, stream=True, tools=True) as sdk:
        said = await sdk.ask("Read them.")
    assert (said.text, said.calls) == ("On it.", [("read", {"path": "first"}), ("read", {})])


@each_format
@both_ways
async def test_a_real_ollama_answers_with_its_own_counts(rig, real_ollama, format, stream):
    local = offer(f"ollama_chat/{real_ollama.model}", real_ollama.url, None, ("ollama",), billing="free")
    rig.offer, rig.cap = replace(local, context=real_ollama.context, abilities=frozenset({"tools"})), 4
    reply = await rig.send(format, question(format, "Say hello."), stream=stream)
    [usage] = rig.reading.usage
    assert rig.reading.counted and usage.input > 4 >= usage.output > 0
    assert real_ollama.model in json.dumps(reply)


async def test_ollama_s_window_grows_rather_than_cut_a_prompt(rig):
    ollama, words = use(rig, "ollama"), "word " * 30_000
    await rig.send("messages", question("messages", words))
    assert (ollama.calls[0].text, ollama.truncated) == (words, 0)
    with pytest.raises(EngineFailure, match="prompt is too long") as raised:
        await rig.send("messages", question("messages", words * 4))
    assert raised.value.kind == "overflow"


async def test_thinking_that_claude_refuses_is_left_out_from_then_on(rig):
    claude = use(rig, "claude")
    stale = {
        "role": "assistant",
        "content": "Hi.",
        "thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "A" * 88}],
    }
    body = {"messages": [*question("chat")["messages"], stale, *question("chat")["messages"]]}
    for _ in range(2):
        await rig.send("chat", body)
    assert (len(claude.refused), len(claude.calls)) == (1, 2)


@each_format
@both_ways
async def test_any_other_provider_of_litellm_s_runs_a_tool_loop(rig, format, stream, monkeypatch):
    provider = use(rig, "elsewhere")
    provider.script(Reply(tool_calls=[("read", {"path": "a"})]), Reply("Done.", tokens=Tokens(10, 40, 900)))
    async with SDKS[format](rig.url, stream=stream, tools=True) as sdk:
        assert (await sdk.ask("Read it.")).calls == [("read", {"path": "a"})]
        said = await sdk.report("alpha")
    assert (said.text, said.usage) == ("Done.", (910, 900, 40))
    assert rig.reading.counted and rig.reading.usage == (Usage(input=10, output=40, cache_read=900),)
    assert (provider.calls[1].tool_results, provider.calls[1].max_tokens) == (["alpha"], rig.cap)


@both_ways
async def test_a_count_that_litellm_made_up_is_not_taken_for_the_provider_s(rig, stream):
    use(rig, "elsewhere").script(Reply(omit_usage=True))
    await rig.send("chat", question("chat"), stream=stream)
    assert rig.reading.billable and rig.reading.output_bytes and not rig.reading.counted


async def test_an_engine_with_no_key_is_not_lent_another_s(rig, monkeypatch):
    for name in ("OPENAI_API_KEY", "TOGETHER_API_KEY", "TOGETHERAI_API_KEY"):
        monkeypatch.setenv(name, "sk-not-for-this-engine")
    provider = use(rig, "elsewhere")
    rig.offer = replace(rig.offer, engine=replace(rig.offer.engine, api_key=None))
    with pytest.raises(EngineFailure):
        await rig.send("chat", question("chat"))
    assert "not-for-this" not in str(dict(provider.requests[0].headers))


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        ("gemini", "gemini/gemini-embedding-001"),
        ("ollama", "ollama_chat/embedder"),
        ("openai", "openai/text-embedding-3-small"),
    ],
)
async def test_embeddings_come_in_openai_s_format(rig, engine, model):
    provider = rig.use(engine, model, relay=False)
    body = {"input": ["files/a", "second text"], "dimensions": 4}
    plain = await rig.send("embeddings", body)
    packed = await rig.send("embeddings", body | {"encoding_format": "base64"})
    vectors = [item["embedding"] for item in plain["data"]]
    assert [
        list(struct.unpack("<4f", base64.b64decode(item["embedding"]))) for item in packed["data"]
    ] == vectors
    assert provider.calls[0].text == "files/a\nsecond text" and len(vectors) == 2
    assert plain["usage"]["prompt_tokens"] == rig.reading.usage[0].input == 5

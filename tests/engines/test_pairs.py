"""Every client format to every engine, streamed and not, through the official SDKs and litellm."""

import json

import pytest
from msgspec.structs import replace

from tests.engines.translation_rig import ENGINES, FORMATS, PIXEL, question
from tests.engines.translation_sdks import SDKS, SYSTEM
from tests.simulated import Reply, Tokens

each_format = pytest.mark.parametrize("format", FORMATS)
each_engine = pytest.mark.parametrize("engine", ENGINES)
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@each_format
@each_engine
@both_ways
async def test_an_answer_arrives_with_its_model_id_and_usage(rig, format, engine, stream):
    provider = rig.use(engine, relay=False)
    cached = 0 if engine == "ollama" else 900
    text = 'It is a "dot" 🙂\non a <think> line.'
    tokens = Tokens(input=10, cache_read=cached, output=40, reasoning=5)
    provider.script(Reply(text, thinking="Let me look.", tokens=tokens))
    async with SDKS[format](rig.url, stream=stream) as sdk:
        said = await sdk.ask("What is this?", image=True)
    assert (said.text, said.usage) == (text, (10 + cached, cached, 40))
    assert (said.id, said.model) == (rig.reading.reply_id, rig.offer.bare_model)
    [call] = provider.calls
    assert SYSTEM in call.text and "What is this?" in call.text and PIXEL.encode() in call.raw
    assert call.max_tokens == rig.cap
    assert "proxy-key" not in str(dict(call.headers))


@each_format
@each_engine
@both_ways
async def test_a_tool_loop_with_parallel_calls_finishes(rig, format, engine, stream):
    provider = rig.use(engine, relay=False)
    calls = [("read", {"path": "a/long/way/down/é.txt"}), ("read", {"path": "b.txt"}), ("read", {})]
    provider.script(Reply("Looking now.", thinking="Three files.", tool_calls=calls), Reply("Done."))
    async with SDKS[format](rig.url, stream=stream, tools=True) as sdk:
        first = await sdk.ask("Read them.")
        second = await sdk.report("alpha", "beta", "gamma")
    assert (first.text, first.calls, second.text) == ("Looking now.", calls, "Done.")
    assert provider.calls[1].tool_results == ["alpha", "beta", "gamma"]
    assert [(call.tool_names, call.max_tokens) for call in provider.calls] == [(["read"], rig.cap)] * 2
    assert not provider.refused


@each_format
@each_engine
@both_ways
async def test_structured_output_follows_the_schema(rig, format, engine, stream):
    rig.use(engine, relay=False)
    async with SDKS[format](rig.url, stream=stream, schema=True) as sdk:
        said = await sdk.ask("Name a city.")
    assert json.loads(said.text) == {"city": "text"}


@each_engine
async def test_one_reply_gives_one_reading_whatever_the_client_spoke(rig, engine):
    long = 70 * (engine == "claude")
    tokens = Tokens(input=10, output=40, reasoning=5, cache_read=900, cache_write=20, cache_write_long=long)
    readings = []
    for format in FORMATS:
        for relay in (True, False):
            for stream in (False, True):
                provider = rig.use(engine, relay=relay)
                provider.script(Reply(thinking="Hm.", tokens=tokens, service_tier="priority"))
                await rig.send(format, question(format), stream=stream)
                readings.append(replace(rig.reading, reply_id=None, output_bytes=0))
    [usage] = readings[0].usage
    assert (usage.prompt, usage.output, usage.cache_write_long) == (tokens.prompt, 40, long)
    assert readings[0].billable and readings[0].counted
    assert readings == readings[:1] * 16

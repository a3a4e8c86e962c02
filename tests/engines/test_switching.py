"""A tool loop moves to another engine and back. The simulated providers refuse what is not theirs."""

import itertools
import re

import pytest

from tests.engines.translation_rig import ENGINES, FORMATS
from tests.engines.translation_sdks import SDKS
from tests.simulated import Reply


def step(number):
    calls = [("read", {"path": f"{number}a"}), ("read", {"path": f"{number}b"})]
    return Reply(f"Step {number}.", thinking=f"Thought {number}.", tool_calls=calls)


async def there_and_back(rig, format, stream, first, second):
    """Returns the last request that each of the two engines saw."""
    rig.attempts.clear()
    async with SDKS[format](rig.url, stream=stream, tools=True) as sdk:
        rig.use(first).script(step(0))
        await sdk.ask("Read everything.")
        for number, engine in enumerate((second, first, second), 1):
            rig.use(engine).script(step(number))
            said = await sdk.report(f"{number}x", f"{number}y")
            assert said.calls == step(number).tool_calls
        rig.use(first).script(Reply("All read."))
        assert (await sdk.report("4x", "4y")).text == "All read."
    return rig.providers[first].calls[-1], rig.providers[second].calls[-1]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("first", ENGINES)
async def test_a_tool_loop_goes_on_between_any_two_engines(rig, format, stream, first):
    for second in sorted(set(ENGINES) - {first}):
        last, _ = await there_and_back(rig, format, stream, first, second)
        assert last.tool_results == [f"{n}{letter}" for n, letter in itertools.product("1234", "xy")]
        assert re.findall(r"Step (\d)", last.text.replace("\n", "")) == list("0123")
    assert [request.error for provider in rig.providers.values() for request in provider.refused] == []


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_real_signatures_go_back_to_their_issuer_alone(rig, format, stream):
    to_gemini, to_claude = await there_and_back(rig, format, stream, "gemini", "claude")
    parts = [part for content in to_gemini.body["contents"] for part in content["parts"]]
    real = [part for part in parts if len(part.get("thoughtSignature", "")) > 100]
    assert [part.get("functionCall", part.get("function_call"))["args"] for part in real] == [
        {"path": "0a"},
        {"path": "2a"},
    ]
    blocks = [block for message in to_claude.body["messages"] for block in message["content"]]
    thoughts = [block["thinking"] for block in blocks if block["type"] == "thinking"]
    # Gemini's format has no place for Claude's signature, so there the thinking is left out whole.
    assert thoughts == ([] if format == "gemini" else ["Thought 1."])
    assert b"__thought__" not in to_claude.raw


@pytest.mark.parametrize("format", ["messages", "responses"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_openai_gets_its_own_reasoning_back(rig, format, stream):
    to_openai, to_claude = await there_and_back(rig, format, stream, "openai", "claude")
    assert [item.get("type") for item in to_openai.body["input"]].count("reasoning") == 2
    assert b"gAAAAA" not in to_claude.raw and not rig.providers["openai"].refused

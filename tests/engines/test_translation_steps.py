"""Earlier steps are not converted again, and the provider cannot tell."""

import random

import pytest
from msgspec import json

from router.engines import Attempt
from router.engines.translation import steps
from router.engines.translation.translator import _read
from tests.engines.translation_rig import PIXEL, offer, read

OFFERS = [
    ("anthropic/claude-sonnet-5-6", "messages"),
    ("anthropic/claude-haiku-4-5", "messages"),
    ("openai/gpt-6.2-sol", "responses"),
    ("gemini/gemini-3.5-flash-lite", "gemini"),
]
NAMES = ("read", "files.write")
TOOLS = [{"type": "function", "function": {"name": name}} for name in NAMES]
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}}


def step(dice, number, kind):
    said = {"role": "assistant", "content": dice.choice(("On it.", f"Step {number}, café", "  "))}
    if "thinks" in kind:
        seal = dice.choice(("c2VhbA==", f"c2Vh{number}", f"openai:rs_{number}:c2VhbA=="))
        thought = {"type": "thinking", "thinking": "Hm.", "signature": seal}
        said |= {"thinking_blocks": [thought], "reasoning_content": "Hm."}
    after = []
    if "calls" in kind:
        signature = "__thought__c2ln" * ("signs" in kind)
        ids = [f"call_{dice.choice((0, number))}_{n}{signature}" for n in range(dice.randint(1, 2))]
        function = {"name": dice.choice(NAMES), "arguments": f'{{"line": {number}}}'}
        said["tool_calls"] = [{"id": id, "type": "function", "function": function} for id in ids]
        after = [{"role": "tool", "tool_call_id": id, "content": dice.choice(("", "ok"))} for id in ids]
    if "asks" in kind:
        after.append({"role": "user", "content": dice.choice(("Go on.", f"Now {number}.", " "))})
    if "shows" in kind:
        after.append({"role": "user", "content": [IMAGE]})
    if "reminds" in kind:
        after.append({"role": "system", "content": "Be brief."})
    return [said, *after]


def histories(seed, kinds, length=14):
    dice, kind = random.Random(seed), kinds[0]
    messages = [{"role": "system", "content": "Work."}, {"role": "user", "content": "Fix it."}]
    for number in range(length):
        kind = dice.choice(kinds) if dice.random() < 0.35 else kind
        messages = messages + step(dice, number, kind)
        yield messages


def prepared(model, format, messages, **fields):
    request = read("chat", {"messages": messages, **fields})
    engine = offer(model, "http://127.0.0.1:9", "key", (format,))
    return _read(Attempt(request=request, offer=engine, output_cap=8000, prompt_tokens=100))[1:]


@pytest.mark.parametrize(("model", "format"), OFFERS)
def test_a_growing_conversation_is_sent_as_if_it_were_converted_whole(model, format):
    kinds = ["calls", "thinks calls", "signs calls", "calls asks", "asks", "thinks asks"]
    kinds += ["shows", "reminds", "calls reminds"]
    remembered = steps.Steps()
    for seed in range(12):
        fields = ({"tools": TOOLS}, {"tools": TOOLS, "reasoning_effort": "high"}, {})[seed % 3]
        for messages in histories(seed, kinds[seed % 6 :]):
            provider, *asked = prepared(model, format, messages, **fields)
            plain, *whole = prepared(model, format, messages, **fields)
            sent = json.encode(remembered.request(provider, *asked))
            assert json.decode(sent) == json.decode(json.encode(plain.request(*whole))), seed
            assert provider.headers == plain.headers


@pytest.mark.parametrize(("model", "format"), OFFERS)
def test_litellm_sees_only_the_ends_of_a_long_conversation(model, format, monkeypatch):
    remembered, seen = steps.Steps(), []
    for messages in list(histories(0, ["calls"], 40))[-2:]:
        provider, *asked = prepared(model, format, messages, tools=TOOLS)

        def counting(given, settings, request=provider.request):
            seen.append(len(given))
            return request(given, settings)

        monkeypatch.setattr(provider, "request", counting)
        remembered.request(provider, *asked)
    assert len(seen) == 2
    assert seen[0] > 80
    assert seen[1] < 20


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(steps, "MOST_BYTES", 5000)
    remembered = steps.Steps()
    for messages in histories(0, ["calls"], 40):
        remembered.request(*prepared(*OFFERS[0], messages, tools=TOOLS))
    assert 0 < sum(map(len, [*remembered._recent.values(), *remembered._older.values()])) <= 5000

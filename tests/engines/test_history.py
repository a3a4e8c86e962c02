import json

import pytest

from router.engines.history import History, tool_id
from router.errors import EngineFailure
from tests.engines import relaying
from tests.engines.relaying import BODIES, HELLO, answer, attempt_of, offer_of
from tests.simulated import Failure, Reply

relay, provider = relaying.relay, relaying.provider
SIGNED_ID = "a1b2__thought__" + "Q-_x" * 60
LOOKS_REAL = "QUJD" * 30
FIELDS = {"chat": "messages", "messages": "messages", "responses": "input", "gemini": "contents"}
signing_formats = pytest.mark.parametrize("format", ["messages", "responses", "gemini"])


def foreign_round(format, call_id=SIGNED_ID, signature=""):
    """Another engine's tool call, and its result."""
    if format == "chat":
        call = {"id": call_id, "type": "function", "function": {"name": "f", "arguments": "{}"}}
        thought = {"thinking_blocks": [{"type": "thinking", "signature": signature}]}
        return [
            {"role": "assistant", "tool_calls": [call], **thought},
            {"role": "tool", "tool_call_id": call_id, "content": "42"},
        ]
    if format == "messages":
        call = {"type": "tool_use", "id": call_id, "name": "f", "input": {}, "provider_specific_fields": {}}
        thought = {"type": "thinking", "thinking": "Hm", "signature": signature}
        return [
            {"role": "assistant", "content": [thought, {"type": "text", "text": ""}, call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "42"}]},
        ]
    if format == "responses":
        return [
            {"type": "reasoning", "id": "rs_-1234", "summary": [], "encrypted_content": signature},
            {"type": "function_call", "id": call_id, "call_id": call_id, "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": call_id, "output": "42"},
        ]
    call = {"functionCall": {"name": "f", "args": {}}} | (
        {"thoughtSignature": signature} if signature else {}
    )
    return [
        {"role": "model", "parts": [{"text": ""}, call]},
        {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"output": "42"}}}]},
    ]


async def go_on(relay, provider, format, history):
    """The provider thinks and calls a tool. Returns the history with that round added."""
    provider.script(Reply(thinking="Hm", tool_calls=[("f", {"n": 1})]))
    reply = json.loads(
        await answer(relay, attempt_of(format, offer_of(provider), **{FIELDS[format]: history}))
    )
    if format == "messages":
        turns, call_id = [{"role": "assistant", "content": reply["content"]}], reply["content"][-1]["id"]
    elif format == "responses":
        turns, call_id = reply["output"], reply["output"][-1]["call_id"]
    elif format == "chat":
        turns = [reply["choices"][0]["message"]]
        call_id = turns[0]["tool_calls"][0]["id"]
    else:
        turns, call_id = [reply["candidates"][0]["content"]], ""
    return [*history, *turns, foreign_round(format, call_id)[-1]]


@relaying.every_format
async def test_what_is_plainly_foreign_never_arrives_and_the_provider_s_own_turns_are_untouched(
    relay, provider, format
):
    own = await go_on(relay, provider, format, BODIES[format][FIELDS[format]])
    mixed = own + foreign_round(format)
    later = await go_on(relay, provider, format, mixed)
    await go_on(relay, provider, format, later)
    sent, added = provider.calls[-1].body[FIELDS[format]], later[len(mixed) :]
    assert not provider.refused
    assert (sent[: len(own)], sent[-len(added) :]) == (own, added)
    assert provider.calls[-1].tool_results == ["42"] * 3
    assert b"__thought__" not in provider.calls[-1].raw


@signing_formats
async def test_a_signature_that_only_looks_real_is_refused_once_and_then_remembered(relay, provider, format):
    mixed = BODIES[format][FIELDS[format]] + foreign_round(format, "call_1", LOOKS_REAL)
    later = await go_on(relay, provider, format, mixed)
    await go_on(relay, provider, format, later)
    added = later[len(mixed) :]
    assert (len(provider.refused), len(provider.billed)) == (1, 2)
    assert provider.calls[-1].body[FIELDS[format]][-len(added) :] == added


@pytest.mark.parametrize("format", ["messages"])
async def test_tool_ids_that_a_small_model_repeated_are_made_unique(relay, provider, format):
    history = HELLO + foreign_round(format, "call_0") * 3
    for _ in range(3):
        history = await go_on(relay, provider, format, history)
    assert (len(provider.refused), provider.calls[-1].tool_results) == (1, ["42"] * 5)
    assert provider.calls[-1].raw.count(b'"signature"') == 2


@pytest.mark.parametrize("format", ["messages"])
async def test_a_refusal_that_cleaning_cannot_cure_is_not_sent_again(relay, provider, format):
    provider.default = Failure(400, "Invalid `signature` in `thinking` block")
    with pytest.raises(EngineFailure, match="signature"):
        await answer(relay, attempt_of(format, offer_of(provider)))
    assert len(provider.requests) == 1


@signing_formats
async def test_a_history_with_nothing_foreign_is_not_rewritten(relay, provider, format):
    own = await go_on(relay, provider, format, BODIES[format][FIELDS[format]])
    attempt = attempt_of(format, offer_of(provider), **{FIELDS[format]: own})
    fields = History().fit(attempt.request, attempt.offer)
    assert fields[FIELDS[format]] is attempt.request.fields[FIELDS[format]]


@pytest.mark.parametrize("format", ["chat"])
def test_another_vendor_s_model_gets_its_own_ids_back(provider, format):
    turns = HELLO + foreign_round(format, "functions.f:0")
    attempt = attempt_of(format, offer_of(provider, "hosted_vllm/kimi"), messages=turns)
    assert bytes(History().fit(attempt.request, attempt.offer)["messages"]).count(b"functions.f:0") == 2


def test_different_tool_ids_stay_different():
    ids = ["a.b", "a:b", "a_b", "x" * 50, "x" * 51, "", SIGNED_ID]
    assert len({tool_id(one) for one in ids}) == len(ids)
    assert all(0 < len(tool_id(one)) <= 40 for one in ids)

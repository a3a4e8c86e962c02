import asyncio
import json
import threading

import pytest

from router.dialects import DIALECTS
from router.engines import addresses
from router.errors import EngineFailure
from router.types import Engine, Offer, Secret
from tests.engines import relaying
from tests.engines.relaying import answer, attempt_of, every_format, offer_of
from tests.simulated import Anthropic, Failure, OpenAI, Reply, Tokens

relay, provider = relaying.relay, relaying.provider
both_ways = pytest.mark.parametrize("stream", [False, True])
PROXY_KEY, LOGIN = "proxy-key-0123456789", Secret("Bearer sk-ant-oat01-abcdef")


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def failure_of(relay, attempt):
    with pytest.raises(EngineFailure) as caught:
        await answer(relay, attempt)
    return caught.value


@every_format
@both_ways
async def test_the_reading_is_what_the_provider_billed(relay, provider, format, stream):
    provider.script(Reply("Paris 🦊", tokens=Tokens(input=10, output=40, cache_read=900, reasoning=5)))
    attempt = attempt_of(format, offer_of(provider), stream=stream)
    body, reading = await answer(relay, attempt), attempt.reading
    assert "🦊".encode() in body
    assert [(usage.input, usage.output, usage.cache_read) for usage in reading.usage] == [(10, 40, 900)]
    assert (reading.billable, reading.counted, reading.reply_id.encode() in body) == (True, True, True)
    assert (provider.calls[0].model, provider.calls[0].max_tokens) == (attempt.offer.bare_model, 16_384)


@every_format
async def test_the_count_is_in_by_the_time_of_the_last_event(relay, provider, format):
    provider.script(Reply("a 🦊", byte_at_a_time=format == "gemini", gap=0.01))
    attempt = attempt_of(format, offer_of(provider), stream=True)
    reply = await relay.call(attempt)
    seen = [(attempt.reading.counted, events[-2:]) async for events in reply.events]
    assert seen[-1][0]
    assert {ending for _, ending in seen} <= {b"\n\n", b"\r\n"}


@pytest.mark.parametrize("format", ["embeddings"])
async def test_embeddings_are_relayed(relay, provider, format):
    attempt = attempt_of(format, offer_of(provider, "openai/text-embedding-3-small"), cap=0)
    assert json.loads(await answer(relay, attempt))["data"][0]["embedding"]
    assert attempt.reading.usage[0].input == provider.billed[0][1].input


@every_format
async def test_the_provider_gets_its_own_key_and_nothing_of_the_proxy_s(relay, provider, format):
    headers = dict.fromkeys(("X-Api-Key", "X-Goog-Api-Key", "X-Route-Key", "Api-Key", "X-Copy"), PROXY_KEY)
    headers |= {"Authorization": f"Bearer {PROXY_KEY}", "X-Route-Project": "p", "Cookie": "c=1"}
    headers |= {"OpenAI-Organization": "o", "Anthropic-Beta": "new-2027", "X-Future": "1"}
    query = f"key={PROXY_KEY}&beta=true"
    await answer(relay, attempt_of(format, offer_of(provider), headers=headers, query=query))
    seen = provider.calls[0]
    assert [value for value in seen.headers.values() if provider.key in value or PROXY_KEY in value] in (
        [provider.key],
        [f"Bearer {provider.key}"],
    )
    assert not {"x-route-project", "cookie", "openai-organization"} & {name.lower() for name in seen.headers}
    assert (seen.headers["anthropic-beta"], seen.headers["x-future"]) == ("new-2027", "1")
    assert dict(seen.query) == {"beta": "true"}


async def test_fields_are_copied_byte_for_byte_and_a_repeated_cap_is_sent_once(relay):
    kept = b'"future":{ "n": 1.10, "s": "\\u00e9" }'
    body = (
        b'{"model":"auto","max_tokens":99999,%b,"max_tokens":7,"messages":[{"role":"user","content":"a"}]}'
        % kept
    )
    with OpenAI(None, compatible="vllm") as server:
        attempt = attempt_of("chat", offer_of(server, "hosted_vllm/qwen"))
        attempt.request = DIALECTS["chat"].read(body, {})
        await answer(relay, attempt)
    assert kept in server.calls[0].raw
    assert (server.calls[0].raw.count(b"max_tokens"), server.calls[0].max_tokens) == (1, 7)


@pytest.mark.parametrize("format", ["messages"])
async def test_a_body_of_many_megabytes_is_sent(relay, provider, format):
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 5_000_000}}
    await answer(
        relay, attempt_of(format, offer_of(provider), messages=[{"role": "user", "content": [image]}])
    )
    assert len(provider.calls[0].raw) > 5_000_000


@pytest.mark.parametrize(
    ("kind", "model", "path"),
    [
        ("openrouter", "openrouter/qwen/qwen4", "/api/v1"),
        ("deepseek", "deepseek/deepseek-chat", ""),
        ("deepseek", "openai/deepseek-chat", ""),
        ("vllm", "hosted_vllm/qwen", "/v1"),
        ("vllm", "lm_studio/qwen", ""),
    ],
)
async def test_a_compatible_server_is_capped_and_metered(relay, kind, model, path):
    with OpenAI(compatible=kind) as server:
        server.script(Reply(tokens=Tokens(input=20, output=10, cache_read=70)))
        offer = offer_of(server, model, api_base=server.url + path)
        attempt = attempt_of("chat", offer, stream=True, max_completion_tokens=50_000)
        assert b"prompt_tokens" not in await answer(relay, attempt)
    assert (server.calls[0].max_tokens, attempt.reading.usage[0].cache_read) == (16_384, 70)
    assert attempt.reading.charged == (100_000 if kind == "openrouter" else None)


@pytest.mark.parametrize(
    ("model", "base", "format", "address"),
    [
        ("anthropic/c", None, "messages", "https://api.anthropic.com/v1/messages"),
        ("anthropic/c", "https://h.example/v1/messages", "messages", "https://h.example/v1/messages"),
        ("openai/g", None, "responses", "https://api.openai.com/v1/responses"),
        ("openrouter/a/b", None, "chat", "https://openrouter.ai/api/v1/chat/completions"),
        ("deepseek/d", None, "chat", "https://api.deepseek.com/chat/completions"),
        (
            "gemini/a/../b?",
            "https://h.example",
            "gemini",
            "https://h.example/models/a%2F..%2Fb%3F:generateContent",
        ),
    ],
)
def test_each_provider_s_address(model, base, format, address):
    engine = Engine(name="E", provider=model.partition("/")[0], api_base=base)
    offer = Offer(engine=engine, model=model, context=1, max_output=1, abilities=frozenset())
    assert addresses.url(offer, format) == address


@pytest.mark.parametrize("format", ["messages", "gemini"])
async def test_a_count_is_the_provider_s_own_and_is_not_billable(relay, provider, format):
    attempt = attempt_of(format, offer_of(provider))
    reply = await relay.count_tokens(attempt)
    assert (list(json.loads(reply.body).values()), attempt.reading.billable) == ([5], False)


async def test_a_subscription_is_called_with_the_login_and_reports_how_full_it_is(relay):
    with Anthropic() as claude:
        claude.utilization(0.42, 0.07)
        offer = offer_of(claude, billing="subscription")
        served, limited = (attempt_of("messages", offer, login=LOGIN) for _ in range(2))
        reply = await relay.call(served)
        claude.utilization(1, 0.5)
        claude.script(Failure(429, f"No more for {LOGIN}", headers=claude.login_headers, retry_after=3000))
        failure = await failure_of(relay, limited)
        await answer(relay, attempt_of("messages", offer_of(claude), login=LOGIN))
    assert [call.headers.get("authorization") for call in claude.calls] == [LOGIN, LOGIN, None]
    assert "x-api-key" not in claude.calls[0].headers
    assert reply.headers["anthropic-ratelimit-unified-5h-utilization"] == "0.42"
    assert [window.percent for window in served.reading.plan_windows] == [42, 7]
    assert ([window.percent for window in limited.reading.plan_windows], failure.kind) == (
        [100, 50],
        "exhausted",
    )
    assert "sk-ant-oat" not in f"{failure}{failure.original}"


@every_format
async def test_an_error_before_any_content_fails_the_call_at_no_cost(relay, provider, format):
    provider.script(Reply(error_after=0))
    attempt = attempt_of(format, offer_of(provider), stream=True)
    with pytest.raises(EngineFailure) as caught:
        await relay.call(attempt)
    assert (caught.value.kind, attempt.reading.billable) == ("transient", False)
    assert json.loads(caught.value.original.body)["error"]["message"]


@every_format
@pytest.mark.parametrize("fault", ["error_after", "break_after"])
async def test_a_stream_that_breaks_gives_its_content_and_then_fails(relay, provider, format, fault):
    provider.script(Reply(chunks=9, gap=0.01, **{fault: 2}))
    attempt = attempt_of(format, offer_of(provider), stream=True)
    reply, seen = await relay.call(attempt), b""
    with pytest.raises(EngineFailure) as caught:
        async for events in reply.events:
            seen += events
    assert (seen.count(b'"tok "'), b'"message":"' in seen) == (2, False)
    assert (attempt.reading.billable, attempt.reading.counted, attempt.reading.output_bytes) == (
        True,
        False,
        8,
    )
    ending = DIALECTS[format].error_event(caught.value)
    assert (b"try again" in ending) == (fault == "break_after")


@every_format
@pytest.mark.parametrize("events_read", [0, 1])
async def test_closing_a_stream_cancels_the_call(relay, provider, format, events_read):
    provider.script(Reply(chunks=9, stall_after=2))
    attempt = attempt_of(format, offer_of(provider), stream=True)
    reply = await relay.call(attempt)
    for _ in range(events_read):
        await anext(reply.events)
    await reply.events.aclose()
    await until(lambda: provider.cancelled == 1)
    assert attempt.reading.billable
    assert attempt.reading.output_bytes > 0


@pytest.mark.parametrize("format", ["chat"])
async def test_a_call_cancelled_after_it_went_out_stays_billable(relay, provider, format):
    provider.script(Reply(gate=threading.Event()))
    attempt = attempt_of(format, offer_of(provider))
    call = asyncio.create_task(relay.call(attempt))
    await until(lambda: provider.calls)
    call.cancel()
    await until(lambda: provider.cancelled == 1)
    assert attempt.reading.billable


@pytest.mark.parametrize("format", ["chat"])
@both_ways
async def test_silence_is_a_timeout_that_stays_billable(relay, provider, format, stream):
    provider.script(Reply(stall_after=1))
    attempt = attempt_of(format, offer_of(provider, timeout=0.5), stream=stream)
    assert ((await failure_of(relay, attempt)).kind, attempt.reading.billable) == ("timeout", True)


@pytest.mark.parametrize("format", ["chat"])
async def test_a_failed_connection_costs_nothing(relay, provider, format):
    provider.script(Failure.disconnect())
    dropped, refused = (attempt_of(format, offer_of(provider)) for _ in range(2))
    assert (await failure_of(relay, dropped)).kind == "transient"
    provider.stop()
    assert (await failure_of(relay, refused)).kind == "down"
    assert (dropped.reading.billable, refused.reading.billable, len(provider.calls)) == (False, False, 1)


@pytest.mark.parametrize("format", ["chat"])
async def test_a_redirect_is_not_followed(relay, provider, format):
    provider.script(Failure(307, headers={"location": f"{provider.url}/v1/chat/completions"}))
    assert (await failure_of(relay, attempt_of(format, offer_of(provider)))).kind == "down"
    assert len(provider.requests) == 1


@pytest.mark.parametrize("format", ["chat"])
async def test_streams_are_not_limited_to_a_pool(relay, provider, format):
    provider.default = Reply(stall_after=1)
    calls = [relay.call(attempt_of(format, offer_of(provider), stream=True)) for _ in range(120)]
    replies = await asyncio.gather(*calls)
    assert provider.open_streams == 120
    for reply in replies:
        await reply.events.aclose()
    await until(lambda: provider.open_streams == 0)


@pytest.mark.parametrize("format", ["chat"])
async def test_a_slow_reader_holds_its_provider_back(relay, provider, format):
    provider.script(Reply("", chunks=["x" * 100_000] * 400))
    reply = await relay.call(attempt_of(format, offer_of(provider), stream=True))
    await answer(relay, attempt_of(format, offer_of(provider)))
    await asyncio.sleep(0.3)
    assert provider.open_streams == 1
    assert sum([events.count(b"x" * 100_000) async for events in reply.events]) == 400


@pytest.mark.parametrize("format", ["chat"])
async def test_the_user_s_web_proxy_is_used_but_never_for_this_machine(relay, provider, format, monkeypatch):
    with OpenAI() as web_proxy:
        monkeypatch.setenv("http_proxy", web_proxy.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.delenv("NO_PROXY", raising=False)
        await answer(relay, attempt_of(format, offer_of(provider, api_base="http://engine.invalid/v1")))
        await answer(relay, attempt_of(format, offer_of(provider)))
    assert [call.headers["host"] for call in web_proxy.calls] == ["engine.invalid"]
    assert len(provider.calls) == 1


@pytest.mark.parametrize("format", ["chat"])
@both_ways
@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (Failure(200, body=b"<html>Sign in</html>", headers={"Content-Type": "text/html"}), "down"),
        (Failure(200, body={"error": {"code": 429, "message": "Rate limited upstream"}}), "transient"),
    ],
)
async def test_a_200_that_is_no_answer_is_a_failure_at_no_cost(relay, provider, format, stream, reply, kind):
    provider.script(reply)
    attempt = attempt_of(format, offer_of(provider), stream=stream)
    assert ((await failure_of(relay, attempt)).kind, attempt.reading.billable) == (kind, False)


@every_format
async def test_a_reply_cut_in_half_stays_billable(relay, provider, format):
    provider.script(Reply(break_after=0))
    attempt = attempt_of(format, offer_of(provider))
    assert ((await failure_of(relay, attempt)).kind, attempt.reading.billable) == ("transient", True)

"""Every format to every engine, through the official SDKs."""

import pytest

from tests.simulated import Reply, Tokens

ENGINES = ("PNC", "PNG", "PNO", "PNX", "PNK")


def provider_of(world, engine):
    return dict(
        zip(
            ENGINES,
            (world.claude, world.gemini, world.ollama, world.openai, world.second_claude),
            strict=True,
        )
    )[engine]


def ask_chat(proxy, model, stream):
    create = proxy.openai().chat.completions.create
    reply = create(model=model, messages=[{"role": "user", "content": "Capital of France?"}], stream=stream)
    if stream:
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply)
    return reply.choices[0].message.content


def ask_messages(proxy, model, stream):
    question = {
        "model": model,
        "max_tokens": 500,
        "messages": [{"role": "user", "content": "Capital of France?"}],
    }
    if stream:
        with proxy.anthropic().messages.stream(**question) as events:
            return events.get_final_text()
    return proxy.anthropic().messages.create(**question).content[0].text


def ask_responses(proxy, model, stream):
    if stream:
        with proxy.openai().responses.stream(model=model, input="Capital of France?") as events:
            return events.get_final_response().output_text
    return proxy.openai().responses.create(model=model, input="Capital of France?").output_text


@pytest.mark.parametrize("engine", ENGINES)
def test_one_provider_reply_gives_one_row_whichever_format_the_client_spoke(world, proxy, engine):
    provider = provider_of(world, engine)
    cached = {"PNO": {}, "PNG": {"cache_read": 900}}.get(engine, {"cache_read": 900, "cache_write": 90})
    provider.default = Reply("It is Paris.", tokens=Tokens(input=10, output=40, **cached))

    asks = [(ask, stream) for ask in (ask_chat, ask_messages, ask_responses) for stream in (False, True)]
    assert {ask(proxy, engine, stream) for ask, stream in asks} == {"It is Paris."}

    calls = world.calls()
    assert len(calls) == len(asks)
    [row] = {
        (
            c.engine,
            c.input_tokens,
            c.output_tokens,
            c.cache_read_tokens,
            c.cache_create_tokens,
            c.cost,
            c.estimated,
        )
        for c in calls
    }
    assert row[:5] == (engine, 10, 40, cached.get("cache_read", 0), cached.get("cache_write", 0))
    assert (row[5] > 0, row[6]) == (engine not in ("PNG", "PNO"), False)
    assert not provider.refused

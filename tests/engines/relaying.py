"""Driving the relay by itself."""

import json
from contextlib import aclosing
from functools import cache

import pytest
from multidict import CIMultiDict

from router.config.prices import bundled_table_file
from router.dialects import DIALECTS
from router.engines.attempt import Attempt
from router.engines.relay import Relay
from router.types import Engine, Offer, Secret
from tests.simulated import Anthropic, Gemini, OpenAI

HELLO = [{"role": "user", "content": "Hello"}]
BODIES = {
    "chat": {"messages": HELLO},
    "messages": {"messages": HELLO, "max_tokens": 128_000},
    "responses": {"input": HELLO},
    "gemini": {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]},
    "embeddings": {"input": "Hello"},
}
PROVIDERS = {
    "chat": OpenAI,
    "responses": OpenAI,
    "embeddings": OpenAI,
    "messages": Anthropic,
    "gemini": Gemini,
}
MODELS = {
    Anthropic: "anthropic/claude-sonnet-5-6",
    OpenAI: "openai/gpt-6.2-sol",
    Gemini: "gemini/gemini-3.5-flash-lite",
}
every_format = pytest.mark.parametrize("format", ["chat", "messages", "responses", "gemini"])


@pytest.fixture
async def relay():
    relay = Relay()
    yield relay
    await relay.close()


@pytest.fixture
def provider(format):
    with PROVIDERS[format]() as provider:
        yield provider


@cache
def table():
    return json.loads(bundled_table_file().read_bytes())


def offer_of(provider, model=None, **settings):
    model = model or MODELS[type(provider)]
    name, _, bare = model.partition("/")
    usual = {
        "api_base": provider.url + ("/v1" if name == "openai" else ""),
        "api_key": provider.key and Secret(provider.key),
    }
    engine = Engine(name="E", provider=name, **usual | settings)
    traits = table().get(model) or table().get(bare, {})
    return Offer(
        engine=engine, model=model, context=1000, max_output=64_000, abilities=frozenset(), traits=traits
    )


def attempt_of(format, offer, *, stream=False, headers=(), query="", cap=16_384, login=None, **fields):
    named = {} if format == "gemini" else {"model": "auto"} | ({"stream": True} if stream else {})
    body = json.dumps(BODIES[format] | named | fields).encode()
    request = DIALECTS[format].read(body, CIMultiDict(headers), query=query, model="auto", stream=stream)
    return Attempt(request=request, offer=offer, output_cap=cap, prompt_tokens=5, login=login)


async def answer(relay, attempt):
    reply = await relay.call(attempt)
    if reply.events is None:
        return reply.body
    async with aclosing(reply.events) as events:
        return b"".join([event async for event in events])

"""The engines behind a bare HTTP front, with a simulated provider for each."""

import json
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import cache

import msgspec
from aiohttp import web
from aiohttp.test_utils import TestServer

from router.config.prices import bundled_table_file
from router.dialects import DIALECTS
from router.engines import Attempt, Engines
from router.errors import EngineFailure
from router.types import Engine, Offer, Secret
from tests import simulated

FORMATS = ["chat", "messages", "responses", "gemini"]
ENGINES = ["claude", "openai", "gemini", "ollama", "compatible"]
ABILITIES = frozenset(("tools", "images", "documents", "audio", "json", "thinking"))
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@cache
def table():
    return msgspec.json.decode(bundled_table_file().read_bytes())


def offer(model, address, key, formats, **settings):
    provider, _, bare = model.partition("/")
    engine = Engine(
        name="PNT",
        provider=provider,
        api_base=address,
        api_key=key and Secret(key),
        formats=formats,
        **settings,
    )
    traits = table().get(model) or table().get(bare, {})
    return Offer(
        engine=engine, model=model, context=131_072, max_output=64_000, abilities=ABILITIES, traits=traits
    )


def providers():
    model = simulated.OllamaModel(("completion", "tools", "vision", "thinking"))
    return {
        "claude": simulated.Anthropic(),
        "openai": simulated.OpenAI(),
        "gemini": simulated.Gemini(),
        "ollama": simulated.Ollama({"qwen3": model, "embedder": simulated.OllamaModel(("embedding",))}),
        "compatible": simulated.OpenAI(compatible="deepseek"),
    }


class Rig:
    def __init__(self, running):
        self.providers, self.engines = running, Engines()
        self.cap, self.attempts = 8000, []

    def use(self, name, model=None, **settings):
        """Send what follows to this engine, and return its simulated provider."""
        provider = self.providers[name]
        usual, path, formats = {
            "claude": ("anthropic/claude-sonnet-5-6", "", ("messages",)),
            "openai": ("openai/gpt-6.2-sol", "/v1", ("chat", "responses", "embeddings")),
            "gemini": ("gemini/gemini-3.5-flash-lite", "/v1beta", ("gemini",)),
            "ollama": ("ollama_chat/qwen3", "", ("ollama",)),
            "compatible": ("deepseek/deepseek-chat", "/v1", ("chat",)),
        }[name]
        self.offer = offer(
            model or usual, provider.url + path, provider.key, **{"formats": formats} | settings
        )
        return provider

    @property
    def reading(self):
        return self.attempts[-1].reading

    async def start(self, request):
        switched = any(earlier.offer.model != self.offer.model for earlier in self.attempts)
        attempt = Attempt(
            request=request, offer=self.offer, output_cap=self.cap, prompt_tokens=100, switched=switched
        )
        self.attempts.append(attempt)
        return await self.engines.call(attempt)

    async def send(self, format, body, *, stream=False):
        """The reply's JSON, or that of each event."""
        reply = await self.start(read(format, body, stream=stream))
        if not stream:
            return json.loads(reply.body)
        lines = b"".join([events async for events in reply.events]).splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]

    async def handle(self, http):
        format = next((name for name in (*FORMATS, "embeddings") if f"/{name}" in http.path), "gemini")
        dialect, stream = DIALECTS[format], ":stream" in http.path
        request = dialect.read(
            await http.read(), http.headers, query=http.query_string, model="auto", stream=stream
        )
        try:
            reply = await self.start(request)
        except EngineFailure as failure:
            return web.Response(status=400, body=dialect.error_body(failure), content_type="application/json")
        if reply.events is None:
            return web.Response(body=reply.body, content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(http)
        async with aclosing(reply.events) as stream:
            async for events in stream:
                await response.write(events)
        return response


def read(format, body, *, stream=False):
    usual = {"messages": {"max_tokens": 64_000}}.get(format, {})
    if format != "gemini":
        usual |= {"model": "auto"} | ({"stream": True} if stream else {})
    body = json.dumps(usual | body, ensure_ascii=False).encode()
    return DIALECTS[format].read(body, {}, query="alt=sse" * stream, model="auto", stream=stream)


def question(format, text="Hello?"):
    if format == "gemini":
        return {"contents": [{"role": "user", "parts": [{"text": text}]}]}
    return {"input" if format == "responses" else "messages": [{"role": "user", "content": text}]}


@asynccontextmanager
async def running_rig():
    async with AsyncExitStack() as stack:
        rig = Rig({name: stack.enter_context(provider) for name, provider in providers().items()})
        stack.push_async_callback(rig.engines.close)
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", rig.handle)
        server = await stack.enter_async_context(TestServer(app))
        rig.url = f"http://127.0.0.1:{server.port}"
        yield rig

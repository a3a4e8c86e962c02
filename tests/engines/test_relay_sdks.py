"""The official SDKs, reading what the relay and the dialects write."""

from contextlib import aclosing

import anthropic
import openai
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from google import genai

from router.dialects import DIALECTS
from router.engines.attempt import Attempt
from router.errors import EngineFailure
from tests.engines import relaying
from tests.engines.relaying import HELLO, every_format, offer_of
from tests.simulated import Reply

relay, provider = relaying.relay, relaying.provider


@pytest.fixture
async def address(relay, provider, format):
    """A front that puts a keep-alive before every event."""
    dialect = DIALECTS[format]

    async def handle(http):
        request = dialect.read(await http.read(), http.headers, model="auto", stream=True)
        reply = await relay.call(
            Attempt(request=request, offer=offer_of(provider), output_cap=99, prompt_tokens=5)
        )
        response = web.StreamResponse(headers=reply.headers)
        await response.prepare(http)
        try:
            async with aclosing(reply.events) as stream:
                async for events in stream:
                    await response.write(dialect.keep_alive(request) + events)
        except EngineFailure as failure:
            await response.write(dialect.error_event(failure))
        return response

    async with RawTestServer(handle) as server:
        yield str(server.make_url(""))


async def ask(format, address):
    """The answer's text and model."""
    if format == "gemini":
        async with genai.Client(api_key="k", http_options={"base_url": address}).aio as client:
            chunks = [
                c async for c in await client.models.generate_content_stream(model="auto", contents="Hi")
            ]
        return "".join(chunk.text for chunk in chunks), chunks[-1].model_version
    if format == "messages":
        async with (
            anthropic.AsyncAnthropic(api_key="k", base_url=address) as client,
            client.messages.stream(model="auto", max_tokens=99, messages=HELLO) as stream,
        ):
            message = await stream.get_final_message()
        return message.content[0].text, message.model
    async with openai.AsyncOpenAI(api_key="k", base_url=address) as client:
        if format == "chat":
            async with client.chat.completions.stream(model="auto", messages=HELLO) as stream:
                completion = await stream.get_final_completion()
            return completion.choices[0].message.content, completion.model
        async with client.responses.stream(model="auto", input="Hello") as stream:
            response = await stream.get_final_response()
        return response.output_text, response.model


@every_format
async def test_keep_alives_leave_the_answer_as_it_was(provider, address, format):
    provider.script(Reply("It is Paris.", gap=0.01))
    assert await ask(format, address) == ("It is Paris.", offer_of(provider).bare_model)


@every_format
async def test_a_broken_stream_raises_our_message(provider, address, format):
    provider.script(Reply("It is Paris.", gap=0.01, break_after=2))
    with pytest.raises((openai.APIError, anthropic.APIError, genai.errors.APIError), match="try again"):
        await ask(format, address)

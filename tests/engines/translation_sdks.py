"""A conversation through each official SDK, kept the way that its documentation shows."""

import base64
import json
import ssl
from dataclasses import dataclass
from functools import cache

import anthropic
import openai
from google import genai
from google.genai import types
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.engines.translation_rig import PIXEL

SYSTEM = "Be brief."
PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "lines": {"type": ["integer", "null"], "exclusiveMinimum": 0}},
    "required": ["path"],
    "additionalProperties": False,
    "$schema": "http://json-schema.org/draft-07/schema#",
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
IMAGE_URL = f"data:image/png;base64,{PIXEL}"


@cache
def no_certificates():
    """Loading them takes longer than a test."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@dataclass
class Said:
    id: str
    model: str
    text: str
    calls: list  # (name, arguments)
    usage: tuple  # prompt, of which cached, output


class Sdk:
    def __init__(self, url, *, stream, tools=False, schema=False):
        self.client, self.stream, self.tools, self.schema = self.connect(url), stream, tools, schema
        self.history = []

    def connect(self, url):
        http = openai.DefaultAsyncHttpxClient(verify=no_certificates(), trust_env=False)
        return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="proxy-key", max_retries=0, http_client=http)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.client.close()


class Chat(Sdk):
    async def ask(self, text, *, image=False):
        picture = [{"type": "image_url", "image_url": {"url": IMAGE_URL}}] * image
        self.history.append({"role": "user", "content": [{"type": "text", "text": text}, *picture]})
        return await self.go()

    async def report(self, *results):
        for call, result in zip(self.calls, results, strict=True):
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        return await self.go()

    async def go(self):
        options = {"model": "auto", "messages": [{"role": "system", "content": SYSTEM}, *self.history]}
        if self.tools:
            options["tools"] = [{"type": "function", "function": {"name": "read", "parameters": PARAMETERS}}]
        if self.schema:
            options["response_format"] = {"type": "json_schema", "json_schema": {"name": "c", "schema": CITY}}
        if self.stream:
            state = ChatCompletionStreamState()
            options |= {"stream": True, "stream_options": {"include_usage": True}}
            async for chunk in await self.client.chat.completions.create(**options):
                state.handle_chunk(chunk)
            reply = state.current_completion_snapshot
        else:
            reply = await self.client.chat.completions.create(**options)
        message, usage = reply.choices[0].message, reply.usage
        self.history.append(message.model_dump(exclude_none=True))
        self.calls = message.tool_calls or []
        assert reply.choices[0].finish_reason == ("tool_calls" if self.calls else "stop")
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in self.calls]
        counts = (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)
        return Said(reply.id, reply.model, message.content or "", calls, counts)


class Responses(Sdk):
    async def ask(self, text, *, image=False):
        picture = [{"type": "input_image", "image_url": IMAGE_URL}] * image
        self.history.append({"role": "user", "content": [{"type": "input_text", "text": text}, *picture]})
        return await self.go()

    async def report(self, *results):
        for call, result in zip(self.calls, results, strict=True):
            self.history.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
        return await self.go()

    async def go(self):
        options = {"model": "auto", "instructions": SYSTEM, "input": self.history, "store": False}
        if self.tools:
            options["tools"] = [{"type": "function", "name": "read", "parameters": PARAMETERS}]
        if self.schema:
            options["text"] = {"format": {"type": "json_schema", "name": "c", "schema": CITY}}
        if self.stream:
            async with self.client.responses.stream(**options) as stream:
                events = [event async for event in stream]
                reply = await stream.get_final_response()
            assert [event.sequence_number for event in events] == list(range(len(events)))
            deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
            assert "".join(deltas) == reply.output_text
        else:
            reply = await self.client.responses.create(**options)
        self.history += [item.model_dump(exclude_none=True, warnings=False) for item in reply.output]
        self.calls, usage = [item for item in reply.output if item.type == "function_call"], reply.usage
        calls = [(call.name, json.loads(call.arguments)) for call in self.calls]
        counts = (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
        return Said(reply.id, reply.model, reply.output_text, calls, counts)


class Messages(Sdk):
    def connect(self, url):
        http = anthropic.DefaultAsyncHttpxClient(verify=no_certificates(), trust_env=False)
        return anthropic.AsyncAnthropic(base_url=url, api_key="proxy-key", max_retries=0, http_client=http)

    async def ask(self, text, *, image=False):
        picture = [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}]
        self.history.append({"role": "user", "content": [{"type": "text", "text": text}, *picture * image]})
        return await self.go()

    async def report(self, *results):
        pairs = zip(self.calls, results, strict=True)
        blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in pairs]
        self.history.append({"role": "user", "content": blocks})
        return await self.go()

    async def go(self):
        options = {"model": "auto", "max_tokens": 20_000, "system": SYSTEM, "messages": self.history}
        if self.tools:
            options["tools"] = [{"name": "read", "input_schema": PARAMETERS}]
        if self.schema:
            options["output_config"] = {"format": {"type": "json_schema", "schema": CITY}}
        if self.stream:
            async with self.client.messages.stream(**options) as stream:
                reply = await stream.get_final_message()
        else:
            reply = await self.client.messages.create(**options)
        self.history.append({"role": "assistant", "content": reply.content})
        self.calls, usage = [block for block in reply.content if block.type == "tool_use"], reply.usage
        assert reply.stop_reason == ("tool_use" if self.calls else "end_turn")
        text = "".join(block.text for block in reply.content if block.type == "text")
        prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        counts = (prompt, usage.cache_read_input_tokens, usage.output_tokens)
        return Said(reply.id, reply.model, text, [(call.name, call.input) for call in self.calls], counts)


class Gemini(Sdk):
    def connect(self, url):
        arguments = {"verify": no_certificates(), "ssl": no_certificates()}
        options = types.HttpOptions(base_url=url, client_args=arguments, async_client_args=arguments)
        return genai.Client(api_key="proxy-key", vertexai=False, http_options=options)

    async def __aexit__(self, *exception):
        await self.client.aio.aclose()
        self.client.close()

    async def ask(self, text, *, image=False):
        picture = [types.Part.from_bytes(data=base64.b64decode(PIXEL), mime_type="image/png")] * image
        self.history.append(types.Content(role="user", parts=[types.Part(text=text), *picture]))
        return await self.go()

    async def report(self, *results):
        parts = [
            types.Part.from_function_response(name=call.name, response={"output": result})
            for call, result in zip(self.calls, results, strict=True)
        ]
        self.history.append(types.Content(role="user", parts=parts))
        return await self.go()

    async def go(self):
        config = {"system_instruction": SYSTEM, "thinking_config": {"include_thoughts": True}}
        if self.tools:
            config["tools"] = [
                {"function_declarations": [{"name": "read", "parameters_json_schema": PARAMETERS}]}
            ]
        if self.schema:
            config |= {"response_mime_type": "application/json", "response_schema": CITY}
        options, models = (
            {"model": "auto", "contents": self.history, "config": config},
            self.client.aio.models,
        )
        if self.stream:
            chunks = [chunk async for chunk in await models.generate_content_stream(**options)]
        else:
            chunks = [await models.generate_content(**options)]
        parts, last = [part for chunk in chunks for part in chunk.candidates[0].content.parts], chunks[-1]
        self.history.append(types.Content(role="model", parts=parts))
        self.calls, usage = [part.function_call for part in parts if part.function_call], last.usage_metadata
        assert last.candidates[0].finish_reason == "STOP"
        text = "".join(part.text or "" for part in parts if not part.thought)
        output = usage.candidates_token_count + (usage.thoughts_token_count or 0)
        counts = (usage.prompt_token_count, usage.cached_content_token_count or 0, output)
        return Said(
            last.response_id, last.model_version, text, [(c.name, c.args) for c in self.calls], counts
        )


SDKS = {"chat": Chat, "messages": Messages, "responses": Responses, "gemini": Gemini}

"""One generation, apart from its wire format: counting tokens and fitting the answer to the cap."""

import json
import math
import re
import secrets
from dataclasses import replace

from .script import Refusal, Tokens

ATTACHMENT_TOKENS = 1000
MESSAGE_TOKENS = 3
UNCOUNTED = {"cache_control", "signature", "thoughtSignature", "encrypted_content", "role", "type"}
ATTACHMENTS = {"image", "document", "image_url", "input_image", "input_file", "file", "input_audio"}


class Chunk(bytes):
    """An event that carries content."""


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def event(data, *, named=False):
    name = f"event: {data['type']}\n".encode() if named else b""
    return name + b"data: " + encode(data) + b"\n\n"


def text_of(content):
    """The text in a string or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or () if "text" in part)


def split(text, count):
    count = min(count, len(text))
    return [text[len(text) * i // count : len(text) * (i + 1) // count] for i in range(count)]


def example(schema, root=None):
    """The smallest value that fits a JSON Schema."""
    root = root or schema
    if reference := schema.get("$ref"):
        _, section, name = reference.split("/")
        return example(root[section][name], root)
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return example(choices[0], root)
    kind = schema.get("type", "object")
    kind = (kind if isinstance(kind, str) else kind[0]).lower()
    if kind == "object":
        return {name: example(inner, root) for name, inner in schema.get("properties", {}).items()}
    return {"string": "text", "integer": 1, "number": 1.5, "boolean": True, "array": [], "null": None}[kind]


def embedding(text, dimensions):
    return [(sum(str(text).encode()) * (i + 1) % 256) / 256 for i in range(min(dimensions or 8, 3072))]


class Exchange:
    """A format supplies `read`, `whole`, `events` and `error_event`."""

    generates = True
    choices = 1

    def __init__(self, provider, request):
        self.provider, self.request, self.body = provider, request, request.body
        self.id = secrets.token_hex(10)
        self.prompt_tokens = 0

    def count(self, value):
        return math.ceil(self._size(value) / self.provider.bytes_per_token)

    def _size(self, value):
        if isinstance(value, str):
            return len(value.encode(errors="replace"))
        if isinstance(value, list):
            return sum(map(self._size, value))
        if not isinstance(value, dict):
            return 0 if value is None else 1
        if str(value.get("type")) in ATTACHMENTS or "inlineData" in value or "fileData" in value:
            return ATTACHMENT_TOKENS * self.provider.bytes_per_token
        return sum(self._size(inner) for name, inner in value.items() if name not in UNCOUNTED)

    def count_prompt(self, messages, *others):
        self.prompt_tokens = self.count([messages, *others]) + MESSAGE_TOKENS * len(messages)

    def allow_only(self, fields, value, message, **details):
        for name in sorted(value.keys() - fields):
            raise Refusal(message.format(name), **details)

    def input_tokens(self):
        return Tokens(input=self.prompt_tokens)

    def compose(self, reply):
        """Decide what is said and what it costs."""
        self.reply, self.model = reply, reply.model or self.request.model
        self.thinking, self.text = reply.thinking, self._text(reply)
        self.tool_calls = list(reply.tool_calls)
        thought = self.count(self.thinking)
        said = self.count(self.text) + sum(self.count([name, json.dumps(a)]) for name, a in self.tool_calls)
        counted = replace(self.input_tokens(), output=thought + said, reasoning=thought)
        self.tokens = tokens = reply.tokens or counted
        cap = self.request.max_tokens
        self.cut = cap is not None and tokens.output > cap and not reply.ignore_cap
        if self.cut:
            self.tokens = replace(tokens, output=cap, reasoning=min(tokens.reasoning, cap))
            room = int((cap - self.tokens.reasoning) * self.provider.bytes_per_token)
            self.text, self.tool_calls = self.text.encode()[:room].decode(errors="ignore"), []
        self.tokens = replace(self.tokens, output=self.tokens.output * self.choices)
        if isinstance(reply.chunks, int):
            self.pieces = split(self.text, reply.chunks)
        elif reply.chunks and not self.cut:
            self.pieces = list(reply.chunks)
        else:
            self.pieces = re.findall(r"\s*\S+|\s+", self.text)

    def _text(self, reply):
        if reply.text is not None:
            return reply.text
        if reply.chunks:
            return "tok " * reply.chunks if isinstance(reply.chunks, int) else "".join(reply.chunks)
        if reply.tool_calls or not self.generates:
            return ""
        if self.request.schema is not None:
            return json.dumps(example(self.request.schema))
        return f"Hello from {self.provider.name}."

    def with_usage(self, data, name="usage"):
        return data if self.reply.omit_usage else data | {name: self.usage() | self.reply.usage}

    def headers(self):
        return {}

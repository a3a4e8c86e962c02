"""Google's Gemini API. It takes snake_case and camelCase alike, and one item in place of a list."""

import re
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field
from msgspec.json import Decoder, encode

from router.dialects.allowances import SERVER_TOOL_USES, medium_of
from router.dialects.dialect import Dialect, event
from router.dialects.fields import NAME, OBJECT, Fields, is_set, optional, parse, raw, starts_with
from router.dialects.gemini_meter import GeminiMeter
from router.dialects.prompt import Prompt, Voice
from router.dialects.tools import billed_apart
from router.errors import BadRequest, RouterError
from router.types import Request

STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
_SETTINGS = ("model", "safetySettings", "serviceTier", "store")
_UNDERSCORE = re.compile(r"(?<=[a-z0-9])_([a-z])")


class _File(Struct, gc=False):
    data: Raw = Raw()
    mime_type: str | None = None
    camel_mime_type: str | None = field(default=None, name="mimeType")


class _Content(Struct, gc=False):
    """A turn or a function's response: both have parts."""

    role: str | None = None
    parts: list[_Part] | _Part | None = None


class _Part(Struct, gc=False):
    text: str | None = None
    inline_data: _File | None = None
    file_data: _File | None = None
    function_response: _Content | None = None
    camel_inline_data: _File | None = field(default=None, name="inlineData")
    camel_file_data: _File | None = field(default=None, name="fileData")
    camel_function_response: _Content | None = field(default=None, name="functionResponse")


class _Config(Struct, rename="camel", gc=False):
    max_output_tokens: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    candidate_count: Annotated[int, Meta(ge=0, le=128)] | None = None
    response_mime_type: str | None = None
    response_schema: Any = None
    response_json_schema: Any = None
    response_format: Any = None
    response_modalities: list[str] | None = None
    thinking_config: dict[str, Any] | None = None


_CONTENTS = Decoder(list[_Content])
_SYSTEM: Decoder[_Content | str | None] = Decoder(_Content | str | None)
_TOOLS: Decoder[list[Fields] | Fields | None] = Decoder(list[Fields] | Fields | None)
_CONFIG: Decoder[_Config | None] = Decoder(_Config | None, strict=False)


class Gemini(Dialect):
    format = "gemini"
    meter_type = GeminiMeter
    history = "contents"

    def tidy(self, fields: Fields) -> Fields:
        fields = camel_case(fields)
        # A count may come wrapped in the request that it is for.
        if is_set(fields, "generateContentRequest"):
            fields = camel_case(parse(fields["generateContentRequest"], OBJECT, "generateContentRequest"))
        if is_set(fields, "generationConfig"):
            config = parse(fields["generationConfig"], OBJECT, "generationConfig")
            fields["generationConfig"] = raw(camel_case(config))
        if "contents" in fields and starts_with(fields["contents"], b"{"):
            fields["contents"] = raw([fields["contents"]])
        return fields

    def describe(self, request: Request) -> None:
        fields, prompt = request.fields, Prompt(request, self.history)
        request.model = request.model.removeprefix("models/")
        if not request.model:
            raise BadRequest("the path names no model; use /v1beta/models/auto:generateContent")
        request.kept_history = optional(fields, "cachedContent", NAME)
        request.service_tier = (optional(fields, "serviceTier", NAME) or "").lower() or None
        if config := optional(fields, "generationConfig", _CONFIG):
            _read_config(prompt, config)
        _read_tools(prompt)
        prompt.add_field("tools")
        if isinstance(system := optional(fields, "systemInstruction", _SYSTEM), _Content):
            _inspect(prompt, system)
        prompt.add_field("systemInstruction")
        raws = prompt.split_history('{"role": "user", "parts": [{"text": "Hello"}]}')
        turns = parse(fields["contents"], _CONTENTS, "contents")
        for turn_bytes, turn in zip(raws, turns, strict=True):
            _inspect(prompt, turn)
            prompt.add(turn_bytes)
        prompt.follow(turns, _voice, _texts)
        prompt.finish(_SETTINGS)

    def error_body(self, error: RouterError) -> bytes:
        status = STATUSES.get(error.status, "INTERNAL" if error.status >= 500 else "INVALID_ARGUMENT")
        problem: dict[str, object] = {"code": error.status, "message": str(error), "status": status}
        if error.retry_after is not None and error.status == 429:
            delay = f"{error.retry_after:.3f}s"
            problem["details"] = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
        return encode({"error": problem})

    def keep_alive(self, request: Request) -> bytes:
        # Never a comment: one makes Gemini CLI discard the answer.
        return event(b'{"candidates":[{"content":{"role":"model","parts":[{"text":""}]},"index":0}]}')


def camel_case[T](fields: dict[str, T]) -> dict[str, T]:
    renamed = {}
    for name, value in fields.items():
        camel = _UNDERSCORE.sub(lambda match: match[1].upper(), name) if "_" in name else name
        if camel in renamed:
            raise BadRequest(f"{camel[:80]} is given twice, in two spellings; keep one")
        renamed[camel] = value
    return renamed


def listed[T](value: list[T] | T | None) -> list[T]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _read_config(prompt: Prompt, config: _Config) -> None:
    prompt.request.output_cap, prompt.request.choices = config.max_output_tokens, config.candidate_count or 1
    schema = config.response_schema or config.response_json_schema or config.response_format
    if schema or config.response_mime_type == "application/json":
        prompt.needs.add("json")
    if "AUDIO" in map(str.upper, config.response_modalities or ()):
        prompt.needs.add("audio")
    camel_case(config.thinking_config or {})  # checked here, since it is fitted to the model later


def _read_tools(prompt: Prompt) -> None:
    tools: list[Fields] = listed(optional(prompt.request.fields, "tools", _TOOLS))
    for tool in map(camel_case, tools):
        for kind, value in tool.items():
            if len(value) <= 4 and bytes(value) in (b"null", b"[]"):
                continue
            if kind == "googleMaps":
                raise billed_apart("the googleMaps tool")
            prompt.needs.add("tools")
            if kind not in ("functionDeclarations", "computerUse"):
                prompt.request.server_tools += SERVER_TOOL_USES


def _inspect(prompt: Prompt, content: _Content) -> None:
    parts: list[_Part] = list(listed(content.parts))
    for part in parts:
        for file in (part.inline_data, part.camel_inline_data, part.file_data, part.camel_file_data):
            if file:
                prompt.attach(medium_of(file.mime_type or file.camel_mime_type or ""), len(file.data))
        if result := part.function_response or part.camel_function_response:
            parts += listed(result.parts)


def _voice(turn: _Content) -> Voice:
    if turn.role == "model":
        return "model"
    parts: list[_Part] = listed(turn.parts)
    return (
        "tool" if any(part.function_response or part.camel_function_response for part in parts) else "human"
    )


def _texts(turn: _Content) -> list[str]:
    parts: list[_Part] = listed(turn.parts)
    return [part.text for part in parts if part.text]

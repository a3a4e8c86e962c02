"""OpenAI's Responses."""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder, encode
from xxhash import xxh3_64_intdigest as digest

from router.dialects.blocks import CONTENT, inspect, read_turns
from router.dialects.dialect import COMMENT, Dialect, event, from_openai_sdk, openai_error
from router.dialects.fields import NAME, POSITIVE, Fields, Guarded, is_set, optional, starts_with
from router.dialects.meter import ABSENT, Meter, data_of, lenient, name_of, string_after
from router.dialects.openai_settings import SETTINGS, OutputFormat, read_settings
from router.dialects.openai_usage import count_usage
from router.dialects.prompt import Prompt
from router.dialects.tools import read_tools
from router.errors import BadRequest, RouterError
from router.types import Request

_SETTINGS = SETTINGS | {"max_output_tokens", "max_tool_calls", "include", "client_metadata", "background"}
_GUARDED = Guarded("model", "max_output_tokens", "stream", "input", "tools", "background", "service_tier")
_SEVERAL = "several stored items"
"""Stands for more than one reference. No reply has this id, so none of them vouches for the others."""
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_READ_EVENTS = {
    name.encode() for name in (*_ENDINGS, "response.created", "response.output_item.done", "error")
}


class _Options(Struct, gc=False):
    """What is read from the small objects that configure a call."""

    id: str | None = None
    format: OutputFormat | None = None


class _Item(Struct, gc=False):
    type: str | None = None
    action: _Item | str | None = None

    @property
    def is_search(self) -> bool:
        """Opening a page, or looking within one, has no fee."""
        action = self.action.type if isinstance(self.action, _Item) else None
        return self.type == "web_search_call" and action in (None, "search")


class _Response(Struct, gc=False):
    """A response, or an event about one."""

    type: str | None = None
    id: Any = None
    output: list[_Item] | None = None
    service_tier: str | None = None
    usage: Raw = ABSENT
    error: Any = None
    item: _Item | None = None
    response: _Response | None = None


_OPTIONS: Decoder[_Options | None] = Decoder(_Options | None)
_REFERENCE: Decoder[_Options | str | None] = Decoder(_Options | str | None)
_TEXT = Decoder(str)
_RESPONSE = Decoder(_Response)


class ResponsesMeter(Meter):
    answer = string_after("delta", "text", "arguments", "input")

    def read_event(self, event: bytes) -> bool:
        name = name_of(event)
        if name is None or name in _READ_EVENTS:
            self._read_data(data_of(event))
            # The answer is whole even if its summary has a shape that is not known here.
            self.finished = self.finished or name in (b"response.completed", b"response.incomplete")
        elif name.endswith(b".delta"):
            self.measure(event)
        return True

    def read_body(self, body: bytes) -> None:
        if response := lenient(body, _RESPONSE):
            self.error = body if response.error else None
            self._read(response, final=True)

    def _read_data(self, data: bytes) -> None:
        event = lenient(data, _RESPONSE)
        if event is None:
            return
        if event.error or event.type in ("error", "response.failed"):
            self.error = data
        if event.response:
            self._read(event.response, final=event.type in _ENDINGS)
        elif event.item and event.type == "response.output_item.done":
            self.started = True
            self.note_searches(self.searches + event.item.is_search)
        elif (event.type or "").endswith(".delta"):
            self.measure(data)

    def _read(self, response: _Response, *, final: bool) -> None:
        self.identify(response.id)
        if final:
            self.finished = True
            self.note_searches(sum(item.is_search for item in response.output or ()))
            count_usage(self, response.usage, final=True, tier=response.service_tier)


class Responses(Dialect):
    format = "responses"
    meter_type = ResponsesMeter
    history = "input"

    def describe(self, request: Request) -> None:
        fields, prompt = request.fields, Prompt(request, self.history)
        _GUARDED.check(fields)
        read_settings(prompt)
        if is_set(fields, "background"):
            raise BadRequest(
                "a background response is billed after the reply, where no budget can hold it; "
                "leave background out, or queue the work at /v1/jobs"
            )
        request.output_cap = optional(fields, "max_output_tokens", POSITIVE)
        request.kept_history = _kept_history(fields)
        if (text := optional(fields, "text", _OPTIONS)) and text.format and text.format.is_json:
            prompt.needs.add("json")
        read_tools(prompt, fields.get("tools"))
        prompt.add_field("tools")
        inspect(prompt, optional(fields, "instructions", CONTENT))
        prompt.add_field("instructions")
        self._read_input(prompt)
        most_uses = optional(fields, "max_tool_calls", POSITIVE)
        if request.server_tools and most_uses:
            request.server_tools = most_uses
        request.follows_up = request.follows_up or is_set(fields, "previous_response_id")
        # Compaction reads the whole conversation once more.
        prompt.finish(_SETTINGS, extra_passes=is_set(fields, "context_management"))

    def _read_input(self, prompt: Prompt) -> None:
        request = prompt.request
        if request.kept_history and not is_set(request.fields, "input"):
            return
        if starts_with(request.fields.get("input", ABSENT), b'"'):
            text = optional(request.fields, "input", _TEXT) or ""
            request.user_texts, request.opening = [text], digest(text.encode())
            prompt.add_field("input")
            return
        for item in read_turns(prompt, roles_required=False):
            # Codex declares its tools here.
            if item.tools and item.type != "mcp_list_tools":
                read_tools(prompt, item.tools, "input[].tools")
            elif item.type == "item_reference" or (item.type is None and not item.role):
                request.kept_history = _SEVERAL if request.kept_history else str(item.id)

    def own_error_event(self, error: RouterError) -> bytes:
        # Codex reads the response's error, and the SDKs raise on the event's own.
        problem = openai_error(error)
        return _event("response.failed", {"status": "failed", "error": problem}, error=problem)

    def keep_alive(self, request: Request) -> bytes:
        return (
            COMMENT if from_openai_sdk(request) else _event("response.in_progress", {"status": "in_progress"})
        )


def _kept_history(fields: Fields) -> str | None:
    references = (
        optional(fields, "previous_response_id", NAME),
        optional(fields, "conversation", _REFERENCE),
        optional(fields, "prompt", _REFERENCE),
    )
    ids = [one for kept in references if (one := kept.id if isinstance(kept, _Options) else kept)]
    return _SEVERAL if len(ids) > 1 else next(iter(ids), None)


def _event(kind: str, response: dict[str, object], **fields: object) -> bytes:
    blank = {"id": "", "object": "response", "created_at": 0, "model": "", "output": []}
    data = {"type": kind, "sequence_number": 0, "response": blank | response, **fields}
    return event(encode(data), kind.encode())

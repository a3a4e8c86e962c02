"""Anthropic's Messages."""

from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.json import Decoder, encode

from router.dialects.allowances import SERVER_TOOL_USES
from router.dialects.blocks import CONTENT, MARK, inspect, read_turns
from router.dialects.dialect import Dialect, event
from router.dialects.fields import FLAG, NAME, Guarded, is_set, model_of, optional
from router.dialects.messages_meter import MessagesMeter
from router.dialects.prompt import Prompt
from router.dialects.tools import read_tools
from router.errors import RouterError
from router.types import Request

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_SETTINGS = frozenset(
    (
        *("model", "max_tokens", "stream", "temperature", "top_p", "top_k", "stop_sequences", "metadata"),
        *("service_tier", "speed", "inference_geo", "cache_control"),
    )
)
_GUARDED = Guarded("model", "max_tokens", "stream", "messages", "tools", "speed", "service_tier")


class _Options(Struct, gc=False):
    """What is read from the small objects that configure a call."""

    type: str | None = None
    budget_tokens: int | None = None
    format: Any = None
    previous_message_id: str | None = None
    edits: list[_Options] | None = None


_OPTIONS: Decoder[_Options | None] = Decoder(_Options | None)
# A cap of 0 only warms the cache.
_CAP: Decoder[int | None] = Decoder(Annotated[int, Meta(ge=0, le=2**53)] | None)


class Messages(Dialect):
    format = "messages"
    meter_type = MessagesMeter

    def describe(self, request: Request) -> None:
        fields, prompt = request.fields, Prompt(request, self.history)
        _GUARDED.check(fields)
        request.model = model_of(fields)
        request.stream = bool(optional(fields, "stream", FLAG))
        request.output_cap = optional(fields, "max_tokens", _CAP)
        request.service_tier = optional(fields, "service_tier", NAME)
        request.speed = optional(fields, "speed", NAME)
        request.region = optional(fields, "inference_geo", NAME)
        optional(fields, "thinking", _OPTIONS)  # checked here, since it is fitted to the model later
        if thread := optional(fields, "thread", _OPTIONS):
            request.kept_history = thread.previous_message_id
        if mark := optional(fields, "cache_control", MARK):
            prompt.mark_cache(long=mark.long)
        output = optional(fields, "output_config", _OPTIONS)
        if (output and output.format) or is_set(fields, "output_format"):
            prompt.needs.add("json")

        hosted = read_tools(prompt, fields.get("tools"))
        if is_set(fields, "mcp_servers") and not hosted:
            prompt.needs.add("tools")
            request.server_tools += SERVER_TOOL_USES
        prompt.add_field("tools")
        inspect(prompt, optional(fields, "system", CONTENT))
        prompt.add_field("system")
        read_turns(prompt)

        # Compaction reads the whole conversation once more.
        passes = 0
        if management := optional(fields, "context_management", _OPTIONS):
            passes += any((edit.type or "").startswith("compact") for edit in management.edits or ())
        prompt.finish(_SETTINGS, extra_passes=passes)

    def error_body(self, error: RouterError) -> bytes:
        kind = ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        return encode({"type": "error", "error": {"type": kind, "message": str(error)}})

    def own_error_event(self, error: RouterError) -> bytes:
        return event(self.error_body(error), b"error")

    def keep_alive(self, request: Request) -> bytes:
        return event(b'{"type": "ping"}', b"ping")

"""What every wire format provides. The defaults are OpenAI's, which most formats copy."""

from collections.abc import Mapping

from msgspec.json import encode

from router.dialects.fields import Fields, split_body
from router.dialects.meter import Meter
from router.errors import BadRequest, EngineFailure, RouterError
from router.types import Format, Offer, Reading, Request

EVENT_STREAM = "text/event-stream"
COMMENT = b": keep-alive\n\n"

_ERROR_TYPES = {401: "authentication_error", 402: "billing_error", 429: "rate_limit_error"}


class Dialect:
    format: Format
    meter_type: type[Meter]
    history = "messages"
    """The field that holds the conversation."""

    def read(
        self,
        body: bytes,
        headers: Mapping[str, str],
        *,
        query: str = "",
        model: str | None = None,
        stream: bool = False,
    ) -> Request:
        """`model` and `stream` are for Gemini, whose path holds them."""
        request = Request(
            format=self.format, fields={}, headers=headers, query=query, model=model or "", stream=stream
        )
        request.fields = self.tidy(split_body(body))
        self.describe(request)
        return request

    def tidy(self, fields: Fields) -> Fields:
        """Settle on one spelling, where the format has several."""
        return fields

    def describe(self, request: Request) -> None:
        """Fill in the request's facts from its fields."""
        raise BadRequest(f"requests in the {self.format} format are not served; use /v1/chat/completions")

    def meter(self, reading: Reading, request: Request | None = None, offer: Offer | None = None) -> Meter:
        """`request` is given when the reply goes to its client as it is."""
        return self.meter_type(reading, request, offer)

    def error_body(self, error: RouterError) -> bytes:
        return encode({"error": openai_error(error)})

    def error_event(self, error: RouterError) -> bytes:
        """Ends a stream whose headers have gone out."""
        original = error.original if isinstance(error, EngineFailure) else None
        if original and original.headers.get("content-type") == EVENT_STREAM:
            return original.body
        return self.own_error_event(error)

    def own_error_event(self, error: RouterError) -> bytes:
        return event(self.error_body(error))

    def keep_alive(self, request: Request) -> bytes:
        """One event that is valid before the answer's first event, and between any two."""
        return COMMENT


def event(data: bytes, name: bytes = b"") -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name, data) if name else b"data: %b\n\n" % data


def openai_error(error: RouterError) -> dict[str, str | None]:
    overflow = isinstance(error, EngineFailure) and error.kind == "overflow"
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    return {
        "message": str(error),
        "type": _ERROR_TYPES.get(error.status, usual),
        "param": None,
        "code": "context_length_exceeded" if overflow else error.code,
    }


def from_openai_sdk(request: Request) -> bool:
    """Its stream helpers take the reply's id and model from the first event, so ours cannot be one."""
    return "x-stainless-lang" in request.headers

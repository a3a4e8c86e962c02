"""A task typed by itself, in the format of the engine that will get it, and its answer as plain text.

Any format reaches any engine, but translating means loading litellm, which takes seconds.
"""

from typing import Any

from msgspec.json import decode, encode

from router.dialects import DIALECTS
from router.dialects.chat_text import streamed_text, whole_text
from router.types import Format, Offer, Request


def plain_request(
    task: str, model: str, offer: Offer | None, *, output_cap: int | None = None, stream: bool = False
) -> Request:
    """`offer` is what is expected to serve it, if that is known."""
    formats = offer.engine.formats if offer else ()
    body: dict[str, Any]
    if "gemini" in formats:
        body = {"contents": [{"role": "user", "parts": [{"text": task}]}]}
        body |= {"generationConfig": {"maxOutputTokens": output_cap}} if output_cap else {}
        return DIALECTS["gemini"].read(encode(body), {}, query="alt=sse" * stream, model=model, stream=stream)
    body = {"model": model, "messages": [{"role": "user", "content": task}], "stream": stream}
    if offer and "messages" in formats:
        return DIALECTS["messages"].read(encode(body | {"max_tokens": output_cap or offer.max_output}), {})
    body |= {"max_completion_tokens": output_cap} if output_cap else {}
    return DIALECTS["chat"].read(encode(body), {})


def text_of_answer(format: Format, body: bytes) -> str:
    return whole_text(body) if format == "chat" else _text(decode(body))


def text_of_events(format: Format, events: bytes) -> str:
    if format == "chat":
        return streamed_text(events)
    return "".join(_text(decode(line[5:])) for line in events.splitlines() if line.startswith(b"data:"))


def _text(reply: dict[str, Any]) -> str:
    """Of an answer or an event, in the Messages or the Gemini format. Thinking is left out."""
    if candidates := reply.get("candidates"):
        parts = candidates[0].get("content", {}).get("parts", [])
    else:
        parts = reply.get("content") or [reply.get("delta", {})]
    return "".join(part.get("text", "") for part in parts if not part.get("thought"))

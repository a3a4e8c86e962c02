"""The plain text of an answer in the Chat format."""

from typing import Any

from msgspec.json import decode


def whole_text(body: bytes) -> str:
    return _text(decode(body), "message")


def streamed_text(events: bytes) -> str:
    payloads = (line[5:].strip() for line in events.splitlines() if line.startswith(b"data:"))
    return "".join(_text(decode(payload), "delta") for payload in payloads if payload.startswith(b"{"))


def _text(completion: dict[str, Any], part: str) -> str:
    choices: list[dict[str, Any]] = completion.get("choices") or []
    first = next((choice for choice in choices if not choice.get("index")), {})
    said = first.get(part) or {}
    return str(said.get("content") or said.get("refusal") or "")

"""A whole reply as the events of a stream, for a server that ignores `stream`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder, encode

from router.dialects.chat import asks_for_usage
from router.dialects.dialect import event
from router.dialects.meter import lenient
from router.types import Format, Request

type Json = dict[str, Any]

_LIST = Decoder(list[Raw])
_BLOCK_TEXTS = {"text": ("text",), "thinking": ("thinking", "signature")}
_ITEM_TEXTS = {"function_call": "arguments", "custom_tool_call": "input"}
_PART_EVENTS = {
    "output_text": ("content_part", "output_text", "text"),
    "refusal": ("content_part", "refusal", "refusal"),
    "reasoning_text": ("content_part", "reasoning_text", "text"),
    "summary_text": ("reasoning_summary_part", "reasoning_summary_text", "text"),
}


def as_stream(format: Format, reply: Any, request: Request | None) -> bytes | None:
    """None if it is not an answer. `request` is given when the events go to its client as they are."""
    try:
        return b"".join(_STREAMS[format](reply, request))
    except AttributeError, LookupError, TypeError, RecursionError:
        return None


def listed_as_stream(body: bytes) -> bytes:
    """Gemini streams one JSON list if `alt=sse` is lost on the way to it."""
    return b"".join(event(b"".join(bytes(entry).splitlines())) for entry in lenient(body, _LIST) or ())


def _chat(reply: Json, request: Request | None) -> Iterator[bytes]:
    usage, choices = reply.pop("usage", None), reply.pop("choices")
    chunk = reply | {"object": "chat.completion.chunk"}
    for index, choice in enumerate(choices):
        delta, reason = choice.pop("message"), choice.pop("finish_reason", None) or "stop"
        for place, call in enumerate(delta.get("tool_calls") or ()):
            call["index"] = place
        ending: Json = {"delta": {}, "finish_reason": reason}
        for said in (choice | {"delta": delta, "finish_reason": None}, ending):
            yield event(encode(chunk | {"choices": [said | {"index": index}]}))
    if usage and (request is None or asks_for_usage(request)):
        yield event(encode(chunk | {"choices": [], "usage": usage}))
    yield event(b"[DONE]")


def _messages(reply: Json, request: Request | None) -> Iterator[bytes]:
    ending = {name: reply.get(name) for name in ("stop_reason", "stop_sequence")}
    usage = reply.setdefault("usage", {"input_tokens": 0, "output_tokens": 0})
    yield _named("message_start", message=reply | dict.fromkeys(ending) | {"content": []})
    for index, block in enumerate(reply["content"]):
        texts = [name for name in _BLOCK_TEXTS.get(block["type"], ()) if name in block]
        blank: Json = dict.fromkeys(texts, "")
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in texts]
        if "input" in block:
            blank["input"] = {}
            deltas.append({"type": "input_json_delta", "partial_json": encode(block["input"]).decode()})
        yield _named("content_block_start", index=index, content_block=block | blank)
        yield from (_named("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _named("content_block_stop", index=index)
    yield _named("message_delta", delta=ending, usage=usage)
    yield _named("message_stop")


def _responses(reply: Json, request: Request | None) -> Iterator[bytes]:
    blank: Json = reply | {"status": "in_progress", "output": [], "usage": None}
    events: list[tuple[str, Json]] = [("created", {"response": blank})]
    for index, item in enumerate(reply["output"]):
        events += [(kind, fields | {"output_index": index}) for kind, fields in _item_events(item)]
    events.append(("incomplete" if reply.get("status") == "incomplete" else "completed", {"response": reply}))
    for number, (kind, fields) in enumerate(events):
        yield _named(f"response.{kind}", sequence_number=number, **fields)


def _item_events(item: Json) -> Iterator[tuple[str, Json]]:
    kind, place = item["type"], {"item_id": item.get("id")}
    lists = [name for name in ("summary", "content") if item.get(name)]
    text = _ITEM_TEXTS.get(kind)
    yield "output_item.added", {"item": item | {name: [] for name in lists} | ({text: ""} if text else {})}
    if text:
        yield f"{kind}_{text}.delta", place | {"delta": item[text]}
        yield f"{kind}_{text}.done", place | {text: item[text]}
    for name in lists:
        for index, part in enumerate(item[name]):
            wrapper, piece, field = _PART_EVENTS[part["type"]]
            within = place | {f"{name}_index": index}
            yield f"{wrapper}.added", within | {"part": part | {field: ""}}
            yield f"{piece}.delta", within | {"delta": part[field], "logprobs": []}
            yield f"{piece}.done", within | {field: part[field], "logprobs": []}
            yield f"{wrapper}.done", within | {"part": part}
    yield "output_item.done", {"item": item}


def _gemini(reply: Json, request: Request | None) -> Iterator[bytes]:
    if not reply.keys() & {"candidates", "promptFeedback"}:
        raise KeyError("candidates")
    yield event(encode(reply))


def _named(kind: str, **fields: object) -> bytes:
    return event(encode({"type": kind, **fields}), kind.encode())


_STREAMS: Mapping[Format, Callable[[Json, Request | None], Iterator[bytes]]] = {
    "chat": _chat,
    "messages": _messages,
    "responses": _responses,
    "gemini": _gemini,
}

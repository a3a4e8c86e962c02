"""Anthropic's Messages."""

from collections.abc import Iterator
from contextlib import suppress

from litellm.llms.anthropic.messages.adapters.streaming_iterator import AnthropicStreamWrapper
from litellm.llms.anthropic.messages.adapters.transformation import LiteLLMAnthropicMessagesAdapter
from msgspec import DecodeError, json

from router.engines.translation.formats.base import ClientFormat, Feed
from router.engines.translation.shapes import Json, Slot, Uncarried, compact, text_part

_TRANSLATED = (
    "messages",
    "system",
    "tools",
    "tool_choice",
    "stop_sequences",
    "output_format",
    "output_config",
)
_COPIED = ("temperature", "top_p", "thinking")
_PLAIN_BLOCKS = frozenset(("text", "tool_use", "thinking", "redacted_thinking"))
_RECORDS = ("_tool_use", "_tool_result", "search_result", "tool_reference")
_AIDS = ("advisor", "tool_search")
"""Anthropic's own helpers, which an answer can do without."""
_PIECES = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_NO_CACHE = {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}


class _Adapter(LiteLLMAnthropicMessagesAdapter):  # type: ignore[misc]
    def _translate_thinking_to_openai(self, **_: object) -> None:
        """Thinking is fitted later, once for every format."""


_ADAPTER = _Adapter(keep_cache_control=True, keep_tool_errors=True)


class Messages(ClientFormat):
    id_prefix = "msg_"

    def to_chat(self) -> Json:
        body = self.body
        for name in ("mcp_servers", "container"):
            if body.get(name):
                raise Uncarried(f"`{name}`")
        for message in body["messages"]:
            message["content"] = _readable(message.get("content"))
        body["tools"] = [
            _tool(t) for t in body.get("tools", ()) if not (t.get("type") or "").startswith(_AIDS)
        ]
        request = {name: body[name] for name in _TRANSLATED if name in body}
        # Told the model, litellm would look it up, with a blocking request if it is Ollama.
        translated: tuple[Json, dict[str, str]] = _ADAPTER.translate_anthropic_to_openai(
            {"model": "", **request}
        )
        chat, self._names = translated
        for message in chat["messages"]:
            for call in message.get("tool_calls", ()):
                if "\\u" in (arguments := call["function"]["arguments"]):
                    call["function"]["arguments"] = compact(json.decode(arguments))
        if body.get("tool_choice", {}).get("disable_parallel_tool_use"):
            chat["parallel_tool_calls"] = False
        if body.get("thinking", {}).get("type") != "disabled":
            chat["reasoning_effort"] = body.get("output_config", {}).get("effort")
        chat.update({name: body[name] for name in _COPIED if name in body})
        return chat

    def whole(self, choices: list[Json], usage: Json) -> Json:
        message = choices[0]["message"]
        if choices[0]["finish_reason"] == "length":
            message["tool_calls"] = list(_complete(message.get("tool_calls", [])))
        reply: Json = _ADAPTER.translate_openai_response_to_anthropic(
            self.as_response(choices, usage), self._names
        )
        for block in reply["content"]:
            self._restore_id(block)
        return reply | {"usage": _NO_CACHE | reply["usage"]}

    def begin(self, usage: Json) -> list[Json]:
        self._feed = Feed()
        self._events = AnthropicStreamWrapper(self._feed, self.model, self._names)
        start = next(self._events)
        start["message"]["id"] = self.id
        start["message"]["usage"]["input_tokens"] = usage["prompt_tokens"]
        return [start]

    def add(self, choice: Json) -> list[Json]:
        events = self._feed.push(self.as_chunk(choice), self._events)
        for event in events:
            self._restore_id(event.get("content_block", {}))
        return events

    def end(self, reason: str, usage: Json) -> list[Json]:
        chunk = self.as_chunk({"delta": {}, "finish_reason": reason}, usage)
        events = self._feed.push(chunk, self._events, last=True)
        for event in events:
            self._restore_id(event.get("content_block", {}))
            if event["type"] == "message_delta":
                event["delta"].setdefault("stop_sequence", None)
                event["usage"] = _NO_CACHE | event["usage"]
        return events

    def slot(self, event: Json) -> Slot | None:
        field = _PIECES.get(event.get("delta", {}).get("type"))
        return (event["delta"], field) if field else None

    def frame(self, event: Json) -> bytes:
        return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), json.encode(event))

    def _restore_id(self, block: Json) -> None:
        if block.get("type") == "tool_use":
            block["id"] = self.call_ids.get(block["id"], block["id"])


def _tool(tool: Json) -> Json:
    """litellm mixes a tool's other fields into its schema."""
    if tool.get("type") not in (None, "custom"):
        return tool
    return {
        n: tool[n] for n in ("name", "description", "input_schema", "strict", "cache_control") if n in tool
    }


def _readable(content: list[Json] | str | None) -> list[Json] | str | None:
    """litellm skips any block that it does not know, so each becomes one that it does, or an error."""
    if not isinstance(content, list):
        return content
    blocks: list[Json] = []
    for block in content:
        kind = block["type"]
        if kind in _PLAIN_BLOCKS:
            blocks.append(block)
        elif kind == "tool_result":
            blocks.append(block | {"content": _readable(block.get("content"))})
        elif kind in ("image", "document"):
            blocks.extend(_attachment(block))
        elif kind == "compaction":
            blocks.append(text_part(block.get("content") or ""))
        elif kind.endswith(_RECORDS):
            blocks.append(text_part(compact(_unsealed(block))))
        else:
            raise Uncarried(f"a `{kind}` block")
    return blocks


def _attachment(block: Json) -> Iterator[Json]:
    yield from (text_part(block[name]) for name in ("title", "context") if block.get(name))
    match block["source"]:
        case {"type": "base64" | "url"}:
            yield block
        case {"type": "text", "data": str(text)} | {"type": "content", "content": str(text)}:
            yield text_part(text)
        case {"type": "content", "content": list(inner)}:
            yield from _readable(inner) or ()  # type: ignore[misc]
        case _:
            raise Uncarried("a file that is kept at Anthropic")


def _unsealed(value: object) -> object:
    """Without what only Anthropic can read."""
    if isinstance(value, list):
        return list(map(_unsealed, value))
    if isinstance(value, dict):
        return {
            k: _unsealed(v) for k, v in value.items() if not k.startswith(("encrypted_", "cache_control"))
        }
    return value


def _complete(calls: list[Json]) -> Iterator[Json]:
    """The output cap can cut a call's arguments short, and this format has no way to show half of one."""
    for call in calls:
        with suppress(DecodeError):
            json.decode(call["function"]["arguments"])
            yield call

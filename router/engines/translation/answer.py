"""A provider's answer in the client's format, whole or event by event."""

import secrets
from collections.abc import Hashable
from typing import NamedTuple

from msgspec import json

from router.engines.attempt import Attempt
from router.engines.translation.formats.base import ClientFormat
from router.engines.translation.providers.base import Piece, Provider
from router.engines.translation.shapes import Json
from router.types import BYTES_PER_TOKEN

_FIELDS = (
    *("content", "reasoning_content", "thinking_blocks", "refusal", "tool_calls", "annotations"),
    *("audio", "images"),
)


class _Run(NamedTuple):
    """Consecutive pieces of one text, after the first."""

    text_id: Hashable
    source: Json
    piece: Piece
    pieces: list[str]
    pattern: Json | None
    """What litellm made of the first piece. None if it held it back."""


class Answer:
    """litellm builds several objects for each event, and nearly all events only add a word to a text.

    So it translates the first piece of each text. The later ones are sent as copies of that event with their
    own words in, and litellm is told them all at once when the text ends, to keep its own records right.
    """

    def __init__(self, provider: Provider, client: ClientFormat) -> None:
        self._provider, self._client = provider, client
        self._reason: str | None = None
        self._calls = _Calls()
        self._begun = False
        self._run: _Run | None = None

    def whole(self, reply: Json) -> bytes:
        choices = []
        for index, choice in enumerate(self._provider.whole(reply)):
            calls = _Calls()
            message = _tidy(choice["message"], calls)
            reason, odds = calls.reason(choice.get("finish_reason")), choice.get("logprobs")
            choices.append({"index": index, "message": message, "finish_reason": reason, "logprobs": odds})
        self._client.model = self._provider.model
        return json.encode(self._client.whole(choices, self._usage()))

    def add(self, event: Json) -> bytes:
        piece, run, client = self._provider.piece(event), self._run, self._client
        text = piece.holder.get(piece.field) if piece else None
        if piece and run and piece.text_id == run.text_id and isinstance(text, str):
            run.pieces.append(text)
            if not (text and run.pattern and (slot := client.slot(run.pattern))):
                return b""
            slot[0][slot[1]] = text
            return client.frame(run.pattern)
        held = self._end_run()
        source = json.encode(event) if text else b""  # litellm takes an event apart as it reads it.
        events = self._translate(event)
        frames = held + b"".join(map(client.frame, events))
        slot = client.slot(events[-1]) if text and events else None
        if piece and text and (not events or (slot and slot[0][slot[1]] == text)):
            event = json.decode(source)
            piece = self._provider.piece(event) or piece
            self._run = _Run(piece.text_id, event, piece, [], events[-1] if events else None)
        return frames

    def end(self) -> bytes:
        held, client = self._end_run(), self._client
        events = [*self._begin(), *client.end(self._calls.reason(self._reason), self._usage())]
        return held + b"".join(map(client.frame, events)) + client.last_frame

    def _end_run(self) -> bytes:
        run, self._run = self._run, None
        if not (run and run.pieces):
            return b""
        run.piece.holder[run.piece.field] = "".join(run.pieces)
        events = self._translate(run.source)
        return b"" if run.pattern else b"".join(map(self._client.frame, events))

    def _translate(self, event: Json) -> list[Json]:
        events = []
        for choice in self._provider.parse(event):
            self._reason = choice.get("finish_reason") or self._reason  # It waits for the usage.
            if delta := _tidy(choice["delta"], self._calls):
                odds = {"logprobs": choice["logprobs"]} if choice.get("logprobs") else {}
                events += self._begin() + self._client.add({"delta": delta, **odds})
        return events

    def _begin(self) -> list[Json]:
        if self._begun:
            return []
        self._begun, self._client.model = True, self._provider.model
        return self._client.begin(self._usage())

    def _usage(self) -> Json:
        return chat_usage(self._client.attempt, self._provider.reasoning_tokens)


class _Calls:
    """Numbers an answer's tool calls. Servers variously omit ids, repeat names, and reuse an index."""

    def __init__(self) -> None:
        self._count = 0
        self._open: dict[int, tuple[str | None, int]] = {}

    def tidy(self, position: int, call: Json) -> Json:
        if "custom" in call:
            return call
        function = call.get("function") or {}
        place, given_id = call.get("index", position), call.get("id")
        arguments = function.get("arguments") or ""
        if place in self._open and (
            not function.get("name") or (given_id or self._open[place][0]) == self._open[place][0]
        ):
            return {"index": self._open[place][1], "function": {"arguments": arguments}}
        self._open[place] = (given_id, self._count)
        self._count += 1
        return {
            "index": self._count - 1,
            "id": given_id or f"call_{secrets.token_hex(12)}",
            "type": "function",
            "function": {"name": function["name"], "arguments": arguments},
        }

    def reason(self, given: str | None) -> str:
        return given if given and given != "stop" else "tool_calls" if self._count else "stop"


def _tidy(message: Json, calls: _Calls) -> Json:
    """Without litellm's own fields, which a client would send back to a provider that refuses them."""
    tidied = {name: message[name] for name in _FIELDS if message.get(name)}
    if "tool_calls" in tidied:
        tidied["tool_calls"] = [calls.tidy(*numbered) for numbered in enumerate(tidied["tool_calls"])]
    return tidied


def chat_usage(attempt: Attempt, reasoning: int) -> Json:
    """The counts that are booked, since litellm's own lose detail. An estimate where none has come."""
    reading = attempt.reading
    prompt = sum(part.prompt for part in reading.usage)
    output = sum(part.output for part in reading.usage)
    if not reading.counted:
        prompt = prompt or attempt.prompt_tokens
        output = max(output, int(reading.output_bytes / BYTES_PER_TOKEN))
    return {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "prompt_tokens_details": {
            "cached_tokens": sum(part.cache_read for part in reading.usage),
            "cache_write_tokens": sum(part.cache_write + part.cache_write_long for part in reading.usage),
        },
        "completion_tokens_details": {"reasoning_tokens": min(reasoning, output)},
    }

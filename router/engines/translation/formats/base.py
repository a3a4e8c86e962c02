"""What every client format supplies."""

import secrets
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar

from litellm.types.utils import ModelResponse, ModelResponseStream
from msgspec import json

from router.engines.attempt import Attempt
from router.engines.translation.shapes import Json, Slot, split_id


class ClientFormat(ABC):
    """One request, and its answer. Choices, deltas and usage arrive in the Chat format."""

    id_prefix: ClassVar[str]
    last_frame: ClassVar[bytes] = b""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        fields = {name: json.decode(raw) for name, raw in attempt.request.fields.items()}
        self.body: Json = {name: value for name, value in fields.items() if value is not None}
        self.id = self.id_prefix + secrets.token_hex(12)
        self.model = attempt.offer.bare_model
        self.call_ids: dict[str, str] = {}

    @abstractmethod
    def to_chat(self) -> Json: ...

    @abstractmethod
    def whole(self, choices: list[Json], usage: Json) -> Json: ...

    @abstractmethod
    def begin(self, usage: Json) -> list[Json]: ...

    @abstractmethod
    def add(self, choice: Json) -> list[Json]: ...

    @abstractmethod
    def end(self, reason: str, usage: Json) -> list[Json]: ...

    @abstractmethod
    def slot(self, event: Json) -> Slot | None:
        """Set for an event that carries one piece of text and nothing else."""

    def frame(self, event: Json) -> bytes:
        return b"data: %b\n\n" % json.encode(event)

    def as_response(self, choices: list[Json], usage: Json | None = None) -> Any:
        for choice in choices:
            self._set_signatures_aside(choice["message"])
        return ModelResponse(id=self.id, model=self.model, choices=choices, usage=usage)

    def as_chunk(self, choice: Json, usage: Json | None = None) -> Any:
        self._set_signatures_aside(choice["delta"])
        return ModelResponseStream(id=self.id, model=self.model, choices=[choice], usage=usage)

    def _set_signatures_aside(self, message: Json) -> None:
        """litellm would move them to fields that clients drop. `call_ids` gives back the whole id."""
        for call in message.get("tool_calls", ()):
            if whole_id := call.get("id"):
                call["id"], _ = split_id(whole_id)
                self.call_ids[call["id"]] = whole_id


class _Starved(BaseException):
    """Not an Exception, which litellm's iterators would take for the stream's end."""


class Feed:
    """Lets chunks be pushed through one of litellm's iterators, which expect to pull them."""

    logging_obj = None

    def __init__(self) -> None:
        self._chunks: deque[Any] = deque()
        self._ended = False

    def __iter__(self) -> Feed:
        return self

    def __next__(self) -> Any:
        if self._chunks:
            return self._chunks.popleft()
        raise StopIteration if self._ended else _Starved

    def push(self, chunk: Any, events: Iterator[Any], *, last: bool = False) -> list[Any]:
        self._chunks.append(chunk)
        self._ended = last
        produced = []
        with suppress(_Starved, StopIteration):
            while True:
                produced.append(next(events))
        return produced

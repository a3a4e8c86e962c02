"""What every provider supplies."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from msgspec import json

from router.engines.attempt import Attempt
from router.engines.translation.shapes import Json, is_claude
from router.types import Format

OPENAI_SEAL = "openai:"
"""Begins a signature that holds OpenAI's reasoning. The colon keeps it from passing for Claude's."""
_MOST_REMEMBERED_BYTES = 2**19


class Piece(NamedTuple):
    """An event that adds `holder[field]` to a text, and says nothing else."""

    text_id: Hashable
    holder: Json
    field: str


class Provider(ABC):
    """One request, and its reply."""

    format: ClassVar[Format]
    parts: ClassVar[frozenset[str]] = frozenset(("text", "image_url", "file"))
    """The kinds of content that it takes from a user or a tool."""
    reads_own_reasoning: ClassVar[bool] = False
    """It takes back the unsigned reasoning of earlier turns."""
    offers_choices: ClassVar[bool] = False
    needs_a_turn: ClassVar[bool] = False
    """It refuses a conversation of instructions alone, for which litellm may make up a turn."""
    limits_searches: ClassVar[bool] = True
    """It can be kept to the number of web searches that the request allows."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.model = attempt.offer.bare_model
        self.cap = attempt.sent_cap
        self.headers: dict[str, str] = {}
        self.reasoning_tokens = 0
        self.options: Json = {"drop_params": True}
        """What litellm calls `litellm_params`."""

    @abstractmethod
    def request(self, messages: list[Json], settings: Json) -> Json: ...

    @abstractmethod
    def parse(self, event: Json) -> list[Json]:
        """A streamed event's choices."""

    @abstractmethod
    def piece(self, event: Json) -> Piece | None: ...

    def whole(self, reply: Json) -> list[Json]:
        """Some providers' replies have the shape of one streamed event."""
        return [choice | {"message": choice.pop("delta")} for choice in self.parse(reply)]

    def fetches(self, url: str, kind: str) -> bool:
        """Whether the provider takes a link in this kind of part, or needs the bytes."""
        return False

    def issued(self, seal: str) -> bool:
        """Whether a thought with this signature may be the provider's own."""
        signs = self.format == "messages" or is_claude(self.attempt.offer)
        return signs and bool(seal) and not seal.startswith(OPENAI_SEAL)

    def map_settings(self, config: Any, settings: Json) -> Json:
        """Without the cap. An agent sends the same tools on every turn, and rewriting them is slow."""
        asked = json.encode(settings)
        mapper = _remembered if len(asked) < _MOST_REMEMBERED_BYTES else _mapped
        mapped: Json = json.decode(mapper(config, self.model, asked))
        return mapped

    def choices_of(self, answer: Any) -> list[Json]:
        self.model = answer.model or self.model
        return [choice.model_dump(exclude_none=True, warnings=False) for choice in answer.choices]


def _mapped(config: Any, model: str, asked: bytes) -> bytes:
    supported = config.get_supported_openai_params(model)
    taken = {name: value for name, value in json.decode(asked).items() if name in supported}
    return json.encode(config.map_openai_params(taken, {}, model, True))


_remembered = lru_cache(32)(_mapped)

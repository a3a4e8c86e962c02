"""An agent sends its whole history on every turn. What litellm made of each earlier step is used again.

A step is what the model said, and all that followed until it spoke again. litellm converts a plain step
the same wherever it stands, but it also asks questions of the whole history, such as whether the model has
called a tool or has thought. So a step is left out only after another of the same kind.
"""

from collections.abc import Callable, Hashable
from itertools import chain

from msgspec import Raw, json
from xxhash import xxh3_128_digest

from router.engines.translation.providers.base import Provider
from router.engines.translation.shapes import Json
from router.types import Format

TURNS: dict[Format, str] = {"messages": "messages", "gemini": "contents", "responses": "input"}
"""The field that holds a request's history. For Ollama and Chat, remembering costs as much as converting."""
MOST_BYTES = 2**25
_FEWEST_MESSAGES = 12
_LATEST_STEPS = 2
"""Providers have rules of their own for the end of a conversation."""
_ENTRY_BYTES = 300


class Steps:
    """Threads may share it: a race loses an entry at worst."""

    def __init__(self) -> None:
        self._recent: dict[Hashable, Raw] = {}
        self._older: dict[Hashable, Raw] = {}
        self._bytes = 0

    def request(self, provider: Provider, messages: list[Json], settings: Json) -> Json:
        """The same JSON as `provider.request` gives, though a stretch of its history may be one `Raw`."""
        if provider.format not in TURNS or len(messages) < _FEWEST_MESSAGES:
            return provider.request(messages, settings)
        steps = _split(messages, lambda message: message["role"] == "assistant")
        keys = _keys(provider, steps, settings)
        known = [key and self._recall(key) for key in keys]
        asked = [step for step, turns in zip(steps, known, strict=True) if not turns]
        # litellm changes what it is given, and the whole may yet be needed.
        given = list(chain.from_iterable(asked)), settings
        body = provider.request(*(json.decode(json.encode(given)) if any(known) else given))
        field = TURNS[provider.format]
        converted = _split(body[field], _is_the_models)
        if len(converted) != len(asked):
            return provider.request(messages, settings) if any(known) else body
        fresh, body[field] = iter(converted), []
        for key, turns in zip(keys, known, strict=True):
            if turns:
                body[field].append(turns)
            elif key:
                body[field].append(self._keep(key, Raw(json.encode(next(fresh))[1:-1])))
            else:
                body[field] += next(fresh)
        return body

    def _recall(self, key: Hashable) -> Raw | None:
        if turns := self._recent.get(key):
            return turns
        return (turns := self._older.get(key)) and self._keep(key, turns)

    def _keep(self, key: Hashable, turns: Raw) -> Raw:
        size = len(turns) + _ENTRY_BYTES
        if size < MOST_BYTES // 2:
            if self._bytes + size > MOST_BYTES // 2:
                self._older, self._recent, self._bytes = self._recent, {}, 0
            self._recent[key] = turns
            self._bytes += size
        return turns


def _split(turns: list[Json], is_the_models: Callable[[Json], bool]) -> list[list[Json]]:
    """What comes before the model first speaks, and then each step."""
    steps: list[list[Json]] = [[]]
    speaking = False
    for turn in turns:
        spoke, speaking = speaking, is_the_models(turn)
        if speaking and not spoke:
            steps.append([])
        steps[-1].append(turn)
    return steps


def _is_the_models(turn: Json) -> bool:
    return turn.get("role") in ("assistant", "model") or turn.get("type") in ("function_call", "reasoning")


def _keys(provider: Provider, steps: list[list[Json]], settings: Json) -> list[Hashable]:
    """None for a step that litellm must see."""
    keys: list[Hashable] = [None] * len(steps)
    if not all(map(_answers_its_own_calls, steps[:-1])):
        return keys  # litellm moves or invents results.
    # The tools decide how their names are rewritten.
    context = provider.format, provider.attempt.offer.model, xxh3_128_digest(json.encode(settings))
    kinds = list(map(_kind, steps))
    for index in range(2, len(steps) - _LATEST_STEPS):
        if kinds[index] and kinds[index] == kinds[index - 1]:
            keys[index] = context, xxh3_128_digest(json.encode(steps[index]))
    return keys


def _answers_its_own_calls(step: list[Json]) -> bool:
    calls = {call["id"] for message in step for call in message.get("tool_calls", ())}
    return calls == {message["tool_call_id"] for message in step if message["role"] == "tool"}


def _kind(step: list[Json]) -> list[tuple[str, ...]] | None:
    """Who speaks, with which fields. None if it has more than plain text and tools."""
    for message in step:
        parts = message["content"] if isinstance(message["content"], list) else ()
        if (
            message["role"] == "system"
            or any(part["type"] != "text" for part in parts)
            or any("cache_control" in holder for holder in (message, *parts, *message.get("tool_calls", ())))
        ):
            return None
    return list(dict.fromkeys((message["role"], *message) for message in step))

"""Measuring a prompt, whatever its format."""

from collections.abc import Callable, Collection, Sequence
from typing import Literal

from msgspec import Raw
from msgspec.json import Decoder
from xxhash import xxh3_64_intdigest as digest

from router.dialects.allowances import NEEDS, Medium, allowance
from router.dialects.fields import parse
from router.errors import BadRequest, TooLarge
from router.types import Ability, Part, Request

Voice = Literal["human", "model", "tool", "system"]
"""Who a turn is from. A tool's result that the human added words to is "tool"."""

MOST_TURNS = 100_000
_LIST = Decoder(list[Raw])
_NOTHING = Part(0, 0)


class Prompt:
    """Collects a request's parts in a fixed order: other fields, tools, system text, then each turn."""

    def __init__(self, request: Request, history: str) -> None:
        self.request = request
        self.history = history
        self.needs: set[Ability] = set()
        self.notes = 0
        """How many attachments and cache marks it has been told of."""
        self._parts = [_NOTHING]
        self._measured = {history}
        self._inline = self._most = self._likely = 0

    def attach(self, medium: Medium, inline_bytes: int) -> None:
        """Note an attachment of the part that is added next."""
        tokens = allowance(medium, inline_bytes)
        self.needs.update(NEEDS[medium])
        self.notes += 1
        self._inline += inline_bytes
        self._most += tokens.most
        self._likely += tokens.likely

    def mark_cache(self, *, long: bool) -> None:
        self.notes += 1
        if self.request.cache_writes != "long":
            self.request.cache_writes = "long" if long else "short"

    def add(self, raw: Raw, identity: int | None = None) -> None:
        """`identity` is its digest, if that is known."""
        self._parts.append(Part(identity or digest(raw), len(raw) - self._inline, self._most, self._likely))
        self._inline = self._most = self._likely = 0

    def add_field(self, name: str) -> None:
        self._measured.add(name)
        raw = self.request.fields.get(name)
        if raw is None:
            self._parts.append(_NOTHING)
        else:
            self.add(raw)

    def split_history(self, example: str) -> list[Raw]:
        raw = self.request.fields.get(self.history)
        turns = [] if raw is None else parse(raw, _LIST, self.history)
        if not turns:
            raise BadRequest(f"{self.history} is missing or empty; send at least one, like [{example}]")
        if len(turns) > MOST_TURNS:
            raise TooLarge(f"{self.history} has {len(turns):,} entries; the most is {MOST_TURNS:,}")
        self.request.turns = turns
        return turns

    def follow[T](
        self, turns: Sequence[T], voice: Callable[[T], Voice], texts: Callable[[T], list[str]]
    ) -> None:
        """Find where the conversation stands, from its two ends."""
        request, opening = self.request, []
        for turn in turns:
            speaker = voice(turn)
            if speaker == "model":
                request.follows_up = True
                break
            if speaker == "human":
                opening += texts(turn)
        request.opening = digest("\n".join(opening).encode())
        last = None
        for turn in reversed(turns):
            speaker = voice(turn)
            if last is None and speaker != "system":
                last = speaker
            if speaker == "human" or speaker == "tool":
                words = texts(turn)
                # Beside a tool's result, text in tags is the agent's own reminder.
                if words and (speaker == "human" or not all(text.lstrip()[:1] == "<" for text in words)):
                    request.user_texts = words
                    break
        request.in_tool_loop = last == "tool"

    def finish(self, settings: Collection[str], *, extra_passes: int = 0) -> None:
        """Count every remaining field as input, but for `settings`, which are known not to be.

        `extra_passes` is how many more times the provider may read the whole prompt within this call.
        """
        request, parts = self.request, self._parts
        others = [
            b"%b%b" % (name.encode(), raw)
            for name, raw in request.fields.items()
            if name not in settings and name not in self._measured
        ]
        if others or extra_passes:
            text = b"".join(others)
            again = extra_passes and extra_passes * sum(p.text_bytes + p.attachment_tokens for p in parts)
            parts[0] = Part(digest(text, seed=again % 2**64), len(text), again)
        request.parts, request.needs = parts, frozenset(self.needs)

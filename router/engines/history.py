"""Making a history acceptable to the engine that gets it, after other engines have had turns in it.

What is plainly foreign is put right before the call. A signature that only looks real is found out by the
provider, whose refusal costs nothing: the call is then made again without it, and it is remembered.
A history is cleaned alike each time, so the provider's cache and its later signatures hold.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder
from xxhash import xxh3_64_hexdigest

from router.dialects import DIALECTS
from router.dialects.fields import Fields, raw
from router.dialects.meter import lenient
from router.engines.fitting import is_openai
from router.errors import EngineFailure
from router.types import Format, Offer, Request

type Json = dict[str, Any]

SIGNATURE_IN_ID = "__thought__"
"""In other formats, Gemini's signature travels in the tool call's id, after this."""
UNSIGNED = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
"""Google's stand-in signature for a call that Gemini did not make: skip_thought_signature_validator."""

_MOST_REMEMBERED = 50_000
_PLAIN_ID = re.compile(r"[a-zA-Z0-9_-]+")
_SEAL = re.compile(r"[A-Za-z0-9+/_-]{16,}={0,2}")
_STORED_REASONING = re.compile(r"rs_[0-9a-f]{16,61}")
_ITEM_PREFIXES = {"message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
_LITELLM_FIELDS = ("provider_specific_fields", "thinking_blocks", "reasoning_items")
_REFUSED_HISTORY = re.compile(
    r"`signature`|`redacted_thinking`|`thinking`[^.]*blocks?[^.]*modified|thought.signature|encrypted.content"
    r"|Item with id 'rs_|required 'reasoning' item|type 'reasoning' was provided without|ids must be unique",
    re.IGNORECASE,
)
# Numbers are copied as they were written.
_TURN = Decoder(Json, float_hook=Raw)


def tool_id(call_id: str, longest: int = 40) -> str:
    """An id that every provider takes. The same id always gives the same one, and a good one is kept."""
    bare = call_id.partition(SIGNATURE_IN_ID)[0]
    if len(bare) <= longest and _PLAIN_ID.fullmatch(bare):
        return bare
    return f"call_{xxh3_64_hexdigest(call_id.encode())}"


def refuses_history(failure: EngineFailure) -> bool:
    """Whether the call may succeed with every signature taken out."""
    return failure.kind == "client" and _REFUSED_HISTORY.search(str(failure)) is not None


class History:
    """Remembers, by digest alone, what each model took and refused, so that only new turns are decoded."""

    def __init__(self) -> None:
        self._memories: dict[tuple[str, str, Format], tuple[set[int], set[int]]] = {}

    def fit(self, request: Request, offer: Offer, *, refused: bool = False) -> Fields:
        """A copy of the request's fields. `refused` says that the provider has just refused its history."""
        fields = dict(request.fields)
        if not (request.follows_up or request.in_tool_loop) or not request.turns:
            return fields
        clean, distrusted = self._memories.setdefault(
            (offer.engine.name, offer.model, request.format), (set(), set())
        )
        digests = [part.digest for part in request.parts[-len(request.turns) :]]
        if refused or len(clean) > _MOST_REMEMBERED:
            clean.clear()
        if clean.issuperset(digests):
            return fields
        cleaner, turns, changed = Cleaner(offer, distrusted, trust_nothing=refused), [], False
        for digest, given in zip(digests, request.turns, strict=True):
            turn = None if digest in clean else lenient(given, _TURN)
            fitted = None if turn is None else cleaner.turn(request.format, turn)
            if fitted == turn:
                if not (refused or cleaner.counts_calls):
                    clean.add(digest)
                turns.append(given)
            else:
                changed = True
                turns += [raw(fitted)] if fitted else []
        if changed:
            fields[DIALECTS[request.format].history] = raw(turns)
        return fields


class Cleaner:
    """Cleans the decoded turns of one history, in order. It never changes the turn that it is given."""

    def __init__(
        self, offer: Offer, distrusted: set[int] | None = None, *, trust_nothing: bool = False
    ) -> None:
        self._offer = offer
        self._distrusted = set() if distrusted is None else distrusted
        self._trust_nothing = trust_nothing
        self._calls: Counter[str] = Counter()
        self.counts_calls = False
        """The last turn had an id that is known to repeat, so the turns after it depend on it."""
        # Other vendors' models behind these formats have signatures and ids of their own, and need them back.
        self._is_claude = "claude" in offer.model
        self._is_openai = is_openai(offer)
        if len(self._distrusted) > _MOST_REMEMBERED:
            self._distrusted.clear()

    def turn(self, format: Format, turn: Json) -> Json | None:
        """None if nothing of it is left."""
        cleaners = {
            "messages": self._message,
            "chat": self._chat_message,
            "responses": self._item,
            "gemini": self._content,
        }
        self.counts_calls = False
        return cleaners[format](turn)

    def _message(self, message: Json) -> Json | None:
        if message.get("role") == "assistant" and message.get("content") in ("", []):
            return None
        fitted = _with_each(message, "content", self._block)
        # Dropping a user's turn would change who spoke last.
        return fitted if fitted or message.get("role") == "assistant" else message

    def _block(self, block: Json) -> Json | None:
        match block:
            case {"type": "thinking" | "redacted_thinking"}:
                seal = block.get("signature") or block.get("data")
                return block if self._trusts(seal, _SEAL if self._is_claude else None) else None
            case {"type": "text", "text": ""}:
                return None
            case {"type": "tool_use", "id": str(call_id)}:
                self._calls[call_id] += 1
                return _without(block, *_LITELLM_FIELDS) | {"id": self._unique_id(call_id)}
            case {"type": "tool_result", "tool_use_id": str(call_id)}:
                return block | {"tool_use_id": self._unique_id(call_id)}
        return block

    def _unique_id(self, call_id: str) -> str:
        """Small models number their calls afresh in each turn, which Claude refuses."""
        fitted, repeat = self._id(call_id, 128, strict=self._is_claude), self._calls[call_id]
        if self._trust_nothing and repeat > 1:
            self._distrusted.add(hash(call_id))
        if hash(call_id) not in self._distrusted:
            return fitted
        self.counts_calls = True
        return f"{fitted}_{repeat}" if repeat > 1 else fitted

    def _chat_message(self, message: Json) -> Json | None:
        def call(call: Json) -> Json:
            return self._with_id(_without(call, *_LITELLM_FIELDS), "id", 40)

        fitted = self._with_id(_without(message, *_LITELLM_FIELDS), "tool_call_id", 40)
        if self._is_openai or self._trust_nothing:
            fitted = _without(fitted, "reasoning_content", "reasoning", "reasoning_details")
        return _with_each(fitted, "tool_calls", call)

    def _item(self, item: Json) -> Json | None:
        kind, item_id = item.get("type") or "message", item.get("id")
        if kind == "reasoning":
            sealed = item.get("encrypted_content")
            shape = (_SEAL if sealed else _STORED_REASONING) if self._is_openai else None
            return item if self._trusts(sealed or item_id, shape) else None
        fitted = self._with_id(_without(item, *_LITELLM_FIELDS), "call_id", 64)
        if kind in _ITEM_PREFIXES and isinstance(item_id, str) and ("role" in item or "call_id" in item):
            # An item's id is optional, and ties it to the reasoning that came before it.
            plausible = item_id.startswith(_ITEM_PREFIXES[kind]) and tool_id(item_id, 64) == item_id
            if not (plausible and self._trusts(item_id, None)):
                del fitted["id"]
        return fitted

    def _content(self, content: Json) -> Json | None:
        if content.get("role") != "model":
            return content
        traits = self._offer.traits
        wants_signature = traits.get("gemini_requires_thought_signature", "mode" not in traits)

        def part(part: Json) -> Json | None:
            nonlocal wants_signature
            signature = part.get("thoughtSignature") or part.get("thought_signature")
            if signature and not self._trusts(signature, _SEAL):
                part, signature = _without(part, "thoughtSignature", "thought_signature"), None
            if "functionCall" in part or "function_call" in part:
                # Of calls made together, only the first is signed.
                if not signature and (wants_signature or self._trust_nothing):
                    part = _without(part, "thought_signature") | {"thoughtSignature": UNSIGNED}
                wants_signature = False
            # A client keeps our keep-alives as part of the answer.
            return None if part in ({}, {"text": ""}) else part

        return _with_each(content, "parts", part)

    def _trusts(self, seal: object, shape: re.Pattern[str] | None) -> bool:
        seal = seal if isinstance(seal, str) else ""
        if self._trust_nothing:
            self._distrusted.add(hash(seal))
        return hash(seal) not in self._distrusted and (shape is None or shape.fullmatch(seal) is not None)

    def _with_id(self, holder: Json, name: str, longest: int) -> Json:
        call_id = holder.get(name)
        if not isinstance(call_id, str):
            return holder
        return holder | {name: self._id(call_id, longest, strict=self._is_openai or self._is_claude)}

    def _id(self, call_id: str, longest: int, *, strict: bool) -> str:
        return tool_id(call_id, longest) if strict or SIGNATURE_IN_ID in call_id else call_id


def _without(holder: Json, *names: str) -> Json:
    return {name: value for name, value in holder.items() if name not in names}


def _with_each(holder: Json, name: str, clean: Callable[[Json], Json | None]) -> Json | None:
    """None if the list had entries, and none is left."""
    given = holder.get(name)
    if not given or not isinstance(given, list):
        return holder
    cleaned = (clean(entry) if isinstance(entry, dict) else entry for entry in given)
    kept = [entry for entry in cleaned if entry is not None]
    return holder | {name: kept} if kept else None

"""What the two halves of a translation hand each other: plain JSON in the Chat format."""

from typing import Any

from msgspec import json

from router.engines.history import SIGNATURE_IN_ID
from router.types import Offer

type Json = dict[str, Any]
type Slot = tuple[Json, str]
"""Where a streamed event keeps its piece of text: the object, and the field."""


class Uncarried(Exception):
    """Names a part of the request that the engine cannot be given."""


def is_claude(offer: Offer) -> bool:
    """Wherever it is hosted."""
    return offer.engine.provider == "anthropic" or ("claude" in offer.model and not offer.engine.local)


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def has_attachments(messages: list[Json]) -> bool:
    lists = (message["content"] for message in messages if isinstance(message["content"], list))
    return any(part["type"] != "text" for parts in lists for part in parts)


def compact(value: object) -> str:
    """litellm escapes all but ASCII, which can count as more tokens than the hold covers."""
    return json.encode(value).decode()


def signed_id(call_id: str, signature: str) -> str:
    """A tool call's id is the one place that every client hands back, so Gemini's signature travels there."""
    url_safe = signature.replace("+", "-").replace("/", "_").rstrip("=")
    return f"{call_id}{SIGNATURE_IN_ID}{url_safe}"


def split_id(call_id: str) -> tuple[str, str]:
    """The id as it was issued, and the signature in it, if any."""
    bare, _, url_safe = call_id.partition(SIGNATURE_IN_ID)
    return bare, plain_base64(url_safe)


def plain_base64(text: str) -> str:
    """Google takes, and its SDK writes, the URL-safe kind too."""
    return text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4)

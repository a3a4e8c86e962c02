"""A body's top-level fields, each decoded only when it is needed."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import DecodeError, Meta, Raw, ValidationError
from msgspec.json import Decoder, encode

from router.dialects.surrogates import decode
from router.errors import BadRequest, TooLarge

type Fields = dict[str, Raw]

MOST_FIELDS = 1000
MOST_OBJECTS = 500_000
"""Counted by their opening braces, in text too. A million tokens of JSON have a few times fewer."""
SAFE_DEPTH = 200
"""Always read. The parser and the translators give up when the stack runs out, which is well past this."""

OBJECT = Decoder(Fields)
FLAG: Decoder[bool | None] = Decoder(bool | None)
NAME: Decoder[str | None] = Decoder(Annotated[str, Meta(max_length=512)] | None)
POSITIVE: Decoder[int | None] = Decoder(Annotated[int, Meta(ge=1, le=2**53)] | None)
CHOICES: Decoder[int | None] = Decoder(Annotated[int, Meta(ge=1, le=128)] | None)


def parse[T](data: bytes | Raw, decoder: Decoder[T], where: str) -> T:
    try:
        return decode(data, decoder)
    except ValidationError as error:
        problem = str(error).replace("`$", f"`{where}")
        raise BadRequest(f"{where} has the wrong shape: {problem}") from None
    except (DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"{where} is not valid JSON in UTF-8: {error}") from None
    except RecursionError:
        raise BadRequest(f"{where} is nested too deeply; keep it within {SAFE_DEPTH} levels") from None


def split_body(body: bytes) -> Fields:
    """A field given twice keeps its last value, and only that one is passed on."""
    if not body:
        raise BadRequest("the body is empty; send a JSON object")
    if len(body) > 2 * MOST_OBJECTS and body.count(b"{") > MOST_OBJECTS:
        raise TooLarge(f"the body has more than {MOST_OBJECTS:,} JSON objects; send less at once")
    fields = parse(body.removeprefix(b"\xef\xbb\xbf"), OBJECT, "the body")
    if len(fields) > MOST_FIELDS:
        raise TooLarge(f"the body has {len(fields):,} fields; the most is {MOST_FIELDS:,}")
    return fields


def optional[T](fields: Fields, name: str, decoder: Decoder[T]) -> T | None:
    raw = fields.get(name)
    return None if raw is None else parse(raw, decoder, name)


def model_of(fields: Fields) -> str:
    if model := optional(fields, "model", NAME):
        return model
    raise BadRequest('model is missing; send "auto" to have one chosen')


def is_set(fields: Fields, name: str) -> bool:
    raw = fields.get(name)
    return raw is not None and (len(raw) > 5 or bytes(raw) not in (b"null", b"false", b"[]", b"{}", b'""'))


def starts_with(value: Raw, prefix: bytes) -> bool:
    return bytes(memoryview(value)[: len(prefix)]) == prefix


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(SAFE_DEPTH + 1):
        holders = [one for one in level if isinstance(one, dict | list)]
        level = [inner for one in holders for inner in (one.values() if isinstance(one, dict) else one)]
        if not holders:
            return False
    return True


def raw(value: object) -> Raw:
    return Raw(encode(value))


class Guarded:
    """The fields that decide what a call costs. Some servers ignore case, so no look-alike may pass."""

    def __init__(self, *names: str) -> None:
        self._names = frozenset(names)
        self._by_letters = {_letters(name): name for name in names}

    def check(self, fields: Mapping[str, object]) -> None:
        for name in fields.keys() - self._names:
            if meant := self._by_letters.get(_letters(name)):
                raise BadRequest(f"{name!r} is not a field; write it as {meant!r}")


def _letters(name: str) -> str:
    return name.casefold().replace("_", "").replace("-", "")

"""Half an emoji: JavaScript writes one when it cuts a string, and strict JSON parsers refuse it."""

import re

from msgspec import DecodeError, Raw
from msgspec.json import Decoder

_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


def decode[T](data: bytes | Raw, decoder: Decoder[T]) -> T:
    """As `decoder.decode`, but a lone surrogate reads as U+FFFD. Sound JSON pays nothing for that."""
    try:
        return decoder.decode(data)
    except DecodeError:
        given = bytes(data)
        if b"\0" in given or not _LONE.search(given):
            raise
    # Escaped backslashes are hidden as a byte that JSON never holds, so each one left starts an escape.
    return decoder.decode(_LONE.sub(rb"\\ufffd", given.replace(b"\\\\", b"\0")).replace(b"\0", b"\\\\"))

"""Reading a provider's reply as it passes: whole events out, usage into the Reading."""

import re
from typing import Annotated, Any

from msgspec import DecodeError, Meta, Raw
from msgspec.json import Decoder

from router.dialects.surrogates import decode
from router.errors import EngineFailure
from router.types import Offer, Reading, Request, Usage

MOST_EVENT_BYTES = 64 * 2**20
"""Also the limit on a reply that is not streamed. Events can hold images, or repeat the whole answer."""

type Count = Annotated[int, Meta(ge=0, le=10**9)]
ABSENT = Raw(b"null")
ANY_JSON: Decoder[Any] = Decoder()

_EVENT_NAME = re.compile(rb"event: ?([\w.]+)")


def string_after(*keys: str) -> re.Pattern[bytes]:
    """Finds a non-empty string undecoded. Quotes within strings are escaped, so no text can pose as a key."""
    return re.compile(rb'"(?:%b)": ?"(?!")([^"\\]*+(?:\\.[^"\\]*+)*+)' % "|".join(keys).encode())


def lenient[T](data: bytes | Raw, decoder: Decoder[T]) -> T | None:
    """What cannot be read is still passed on, and the call is booked by estimate."""
    try:
        return decode(data, decoder)
    except DecodeError, UnicodeDecodeError, RecursionError:
        return None


def name_of(event: bytes) -> bytes | None:
    match = _EVENT_NAME.match(event)
    return match[1] if match else None


def data_of(event: bytes) -> bytes:
    """Gemini ends a broken stream with bare JSON, and Ollama sends nothing else."""
    if event.lstrip()[:1] == b"{":
        return event.strip()
    return b"\n".join([line[5:].strip() for line in event.splitlines() if line.startswith(b"data:")])


class Meter:
    """A format supplies `read_event` and `read_body`."""

    boundary = re.compile(rb"\n\r?\n")
    answer: re.Pattern[bytes]
    """Finds the text of the answer."""

    def __init__(self, reading: Reading, request: Request | None = None, offer: Offer | None = None) -> None:
        self.reading = reading
        self.request = request
        self.offer = offer
        self.searches = 0
        self.has_count = False
        """`reading.usage` is the provider's, though perhaps not its last word."""
        self.started = False
        """Content has been seen."""
        self.finished = False
        """The last event has been seen."""
        self.error: bytes | None = None
        """The JSON of an error that came after HTTP 200."""
        self.error_event = b""
        """The event that held it. Nothing after it is passed on."""
        self._pending = bytearray()

    def whole(self, body: bytes) -> None:
        self.read_body(body)
        if not self.reading.counted:
            self.reading.output_bytes = sum(map(len, self.answer.findall(body)))

    def feed(self, data: bytes) -> bytes:
        """Takes any piece of a stream, and returns the events that it completes."""
        if pending := self._pending:
            searched = max(0, len(pending) - 2)
            pending += data
            if not self.boundary.search(pending, searched):
                _check_size(len(pending))
                return b""
            data = bytes(pending)
            pending.clear()
        events, start = [], 0
        while start < len(data) and self.error is None:
            match = self.boundary.search(data, start)
            if match is None:
                pending += data[start:]
                _check_size(len(pending))
                break
            event, start = data[start : match.end()], match.end()
            if self.read_event(event):
                events.append(event)
            if self.error is not None:
                self.error_event = event
        return b"".join(events)

    def end(self) -> bytes:
        """The stream has closed cleanly. Returns a last event that lacked its blank line."""
        rest = data_of(bytes(self._pending))
        is_whole = rest == b"[DONE]" or lenient(rest, _RAW) is not None
        return self.feed(b"\n\n") if is_whole else b""

    def read_event(self, event: bytes) -> bool:
        """False keeps the event from the client."""
        raise NotImplementedError

    def read_body(self, body: bytes) -> None:
        raise NotImplementedError

    def measure(self, event: bytes) -> None:
        if match := self.answer.search(event):
            self.reading.output_bytes += match.end() - match.start(1)
            self.started = True

    def identify(self, reply_id: object) -> None:
        """Some servers number their replies."""
        if reply_id and self.reading.reply_id is None and isinstance(reply_id, str | int):
            self.reading.reply_id = str(reply_id)

    def count(self, *usage: Usage | None, final: bool) -> None:
        """A count that is missing or cannot be true is left out, so that the call is booked by estimate."""
        possible = tuple(part for part in usage if part and _is_possible(part))
        if len(possible) == len(usage):
            self.reading.usage, self.reading.counted, self.has_count = possible, final, True

    def note_searches(self, searches: int) -> None:
        """Their fees are owed even if the count never comes."""
        self.searches = max(self.searches, searches)
        if self.searches and not self.has_count:
            self.reading.usage = (Usage(web_searches=self.searches),)


_RAW = Decoder(Raw)


def _is_possible(usage: Usage) -> bool:
    return (
        0 <= usage.audio_input <= usage.input
        and usage.cache_write >= 0
        and usage.audio_output + usage.image_output <= usage.output
    )


def _check_size(size: int) -> None:
    if size > MOST_EVENT_BYTES:
        limit = MOST_EVENT_BYTES // 2**20
        raise EngineFailure(f"the engine sent an event of more than {limit} MB; check its api_base", "down")

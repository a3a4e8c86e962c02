"""Books what a session has used since the last look."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from zlib import crc32
lazy import random

import msgspec
from msgspec import Struct

from router.agents.hooks.events import HookEvent
from router.agents.hooks.files import write_whole
from router.agents.hooks.proxy import Proxy
from router.agents.transcript_lines import Message, Payers, Place, has_totals, read_messages, transcript_files
from router.config.home import home_folder
from router.errors import BadRequest
from router.types import Call
lazy from router.agents.hooks.ledger import book
lazy from router.agents.transcripts import unlisted_usage
lazy from router.config.settings import load_settings

FOLDER_NAME = "bookmarks"
_CHECKED_BYTES = 4096


class Bookmark(Struct):
    """It only saves time: without it the session is read again, and nothing is booked twice."""

    transcript: str
    payers: Payers = msgspec.field(default_factory=Payers)
    places: dict[str, tuple[Place, int]] = {}
    """By file, with a checksum of what comes just before the place, as Claude Code can rewrite a file."""


def record(event: HookEvent, proxy: Proxy | None, environ: Mapping[str, str]) -> list[Call]:
    transcript = event.transcript
    if transcript is None:
        raise BadRequest("standard input names no `transcript_path`; Claude Code runs this as its Stop hook")
    if not transcript.is_file():
        # Nothing has been said yet, or the session is not being kept.
        return []
    file = home_folder(environ) / FOLDER_NAME / f"{crc32(bytes(transcript)):08x}-{transcript.stem[:80]}.json"
    bookmark = _read(file) or Bookmark(str(transcript))
    before, booked = msgspec.json.encode(bookmark), []
    messages = _unread(transcript, bookmark, None if proxy else environ)
    if proxy:
        # The proxy books these, perhaps in another ledger and perhaps a moment from now.
        for _ in messages:
            pass
    elif first := next(messages, None):
        booked = book(chain([first], messages), environ)
    if (after := msgspec.json.encode(bookmark)) != before:
        if not file.exists():
            _drop_stale(file.parent)
        write_whole(file, after)
    return booked


def _unread(transcript: Path, bookmark: Bookmark, environ: Mapping[str, str] | None) -> Iterator[Message]:
    """With no `environ`, for the settings, only the replies."""
    for file in transcript_files(transcript):
        name = str(file.relative_to(transcript.parent))
        place, checksum = bookmark.places.get(name, (Place(), 0))
        if place.offset and _checksum(file, place) != checksum:
            place = Place()
            if file == transcript:
                bookmark.payers = Payers()
        if name not in bookmark.places or file.stat().st_size > place.offset:
            start = place.offset
            yield from read_messages(file, place, bookmark.payers)
            if environ and file == transcript and has_totals(file, start):
                yield from unlisted_usage(file, start, load_settings(environ=environ))
            bookmark.places[name] = place, _checksum(file, place)


def _checksum(file: Path, place: Place) -> int:
    with file.open("rb") as opened:
        start = opened.seek(max(0, place.offset - _CHECKED_BYTES))
        return crc32(opened.read(place.offset - start))


def _read(file: Path) -> Bookmark | None:
    with suppress(OSError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=Bookmark)
    return None


def _drop_stale(folder: Path) -> None:
    """Claude Code deletes old transcripts. A few are checked for each new one, which keeps pace with that."""
    files = list(folder.glob("*.json"))
    for file in random.sample(files, min(len(files), 20)):
        if not ((bookmark := _read(file)) and Path(bookmark.transcript).exists()):
            file.unlink(missing_ok=True)

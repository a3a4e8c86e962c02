"""How Claude Code lays out its transcripts, and the replies in them."""

import json
import logging
import mmap
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from router.errors import BadRequest
from router.types import Billing, Micros, Reading, Usage
lazy from router.dialects.messages_meter import MessagesMeter

TAIL_BYTES = 16 * 2**20
"""How far back the latest reply is looked for."""
TOTALS = b'"type":"cost-state"'
_NO_MODEL = "<synthetic>"
"""Claude Code's own notices, such as errors, are written as replies of this model."""
_EPOCH = datetime.fromtimestamp(0, UTC)
_Name = Annotated[str, Meta(max_length=200)]

log = logging.getLogger("router.transcripts")


class _Reply(Struct):
    id: _Name | None = None
    model: _Name | None = None
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None


class _Line(Struct, rename="camel"):
    type: str | None = None
    credential: str | None = None
    provider: str | None = None
    message: _Reply | str | None = None
    timestamp: str | int | None = None
    session_id: _Name | None = None
    request_session_id: _Name | None = None
    """Set on a line that was copied from an earlier session."""
    agent_id: _Name | None = None
    cwd: str | None = None


class Message(NamedTuple):
    """One sighting of a reply. It has a line for each block of content, and later ones may count more."""

    id: str
    model: str
    at: Micros
    usage: tuple[Usage, ...]
    finished: bool
    copied: bool
    billing: Billing | None
    session: str | None
    agent: str | None
    folder: str | None


class Place(Struct):
    """How far a file has been read."""

    offset: int = 0
    line: int = 0


class Payers(Struct):
    """Who paid for a session, over time. Only its main file says, so its sub-agents' files borrow this."""

    spans: list[tuple[Micros, Billing]] = []
    upcoming: Billing | None = None

    def at(self, moment: Micros) -> Billing | None:
        if self.upcoming:
            if not self.spans or self.spans[-1][1] != self.upcoming:
                self.spans.append((moment, self.upcoming))
            self.upcoming = None
        earlier = [billing for since, billing in self.spans if since <= moment]
        return earlier[-1] if earlier else self.spans[0][1] if self.spans else None


def billing_of(credential: str) -> Billing:
    return "subscription" if credential == "login" else "paid"


def has_totals(file: Path, offset: int) -> bool:
    with mapped(file) as content:
        return content.find(TOTALS, offset) >= 0


def transcript_files(path: Path) -> Iterator[Path]:
    """A session's main file comes just before those of its sub-agents."""
    if not path.exists():
        raise BadRequest(
            f"{path}: there is no such file; Claude Code keeps its transcripts in ~/.claude/projects"
        )
    if not path.is_dir():
        yield path
        path = path.with_suffix("")
    if path.is_dir():
        for entry in sorted(path.iterdir()):
            if entry.is_dir():
                if not entry.is_symlink() and not entry.with_name(f"{entry.name}.jsonl").exists():
                    yield from transcript_files(entry)
            elif entry.suffix == ".jsonl" and entry.exists():
                yield from transcript_files(entry)


def read_messages(file: Path, place: Place, payers: Payers, *, warn: bool = True) -> Iterator[Message]:
    """From `place` on, moving it along. A last line that is still being written is left for next time."""
    try:
        with file.open("rb", buffering=2**18) as lines:
            lines.seek(place.offset)
            for text in lines:
                whole = text.endswith(b"\n")
                if b'"usage"' in text or b'"api-request-route"' in text:
                    try:
                        if message := _message(_decode(text), payers):
                            yield message
                    except (ValueError, RecursionError) as error:
                        if whole and warn:
                            log.warning(
                                "%s, line %d is damaged and left out: %s", file, place.line + 1, error
                            )
                if whole:
                    place.offset, place.line = place.offset + len(text), place.line + 1
    except OSError as error:
        raise BadRequest(f"{file}: cannot be read ({error.strerror})") from None


def _decode(text: bytes) -> _Line:
    try:
        return msgspec.json.decode(text, type=_Line)
    except ValueError:
        # JavaScript writes half a surrogate pair where it has cut a text short, which msgspec refuses.
        return msgspec.convert(json.loads(text.decode("utf-8-sig", "replace")), _Line)


def _message(line: _Line, payers: Payers) -> Message | None:
    reply = line.message
    if line.type == "api-request-route" and line.credential:
        payers.upcoming = billing_of(line.credential)
    if line.type != "assistant" or not isinstance(reply, _Reply) or reply.model == _NO_MODEL:
        return None
    reading = Reading()
    MessagesMeter(reading).read_body(msgspec.json.encode(reply))
    if not (reply.id and reply.model and reading.usage):
        raise ValueError("its reply lacks an id, a model or whole token counts")
    at = micros(line.timestamp)
    return Message(
        id=reply.id,
        model=reply.model,
        at=at,
        usage=reading.usage,
        finished=reply.stop_reason is not None,
        copied=line.request_session_id not in (None, line.session_id),
        billing=payers.at(at),
        session=line.request_session_id or line.session_id,
        agent=line.agent_id,
        folder=line.cwd,
    )


def micros(timestamp: str | int | None) -> Micros:
    moment = msgspec.convert(timestamp, datetime)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


class Latest(NamedTuple):
    model: str | None = None
    billing: Billing | None = None


def latest(file: Path) -> Latest:
    """The model that last answered, and who is paying."""
    with mapped(file) as content:
        end = content.rfind(b"\n") + 1
        lines = lines_before(content, '"type":"assistant"', end)
        replies = (line.message for line in lines if line.type == "assistant")
        models = (reply.model for reply in replies if isinstance(reply, _Reply) and reply.model != _NO_MODEL)
        routes = lines_before(content, '"type":"api-request-route"', end)
        credential = next((line.credential for line in routes if line.type == "api-request-route"), None)
        return Latest(next(models, None), billing_of(credential) if credential else None)


@contextmanager
def mapped(file: Path) -> Iterator[bytes | mmap.mmap]:
    try:
        with file.open("rb") as opened:
            content = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError, ValueError:
        # A new session has no file yet, or an empty one, which cannot be mapped.
        content = None
    with content or nullcontext(b"") as whole:
        yield whole


def lines_before(content: bytes | mmap.mmap, mark: str, end: int) -> Iterator[_Line]:
    """Those that hold `mark`, the latest first."""
    floor = max(0, end - TAIL_BYTES)
    while (found := content.rfind(mark.encode(), floor, end)) >= 0:
        end = content.rfind(b"\n", 0, found) + 1
        with suppress(ValueError, RecursionError):
            yield _decode(content[end : content.find(b"\n", found)])

"""The usage in Claude Code's transcripts, as rows for the ledger."""

import json
import logging
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from router.booking.rows import priced
from router.config.engines import EngineSettings
from router.config.prices import PriceBook
from router.config.settings import Settings
from router.errors import BadRequest, SettingsError
from router.types import Billing, Call, Micros, Outcome, Reading, Usage

ID_PREFIX = "claude_"
UNLISTED_CLAUDE = "claude-code"
"""The engine's name in the ledger when the settings list no Claude engine."""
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


def transcript_calls(
    path: Path,
    settings: Settings,
    *,
    billing: Billing | None = None,
    progress: Callable[[int], object] | None = None,
) -> Iterator[Call]:
    """Each reply in a transcript or a folder of them, once, oldest first.

    Some may have gone through the proxy, so look for each `reply_id` in the ledger before adding its row.
    `billing` is for transcripts too old to say who paid. `progress` is told each file's size once it is read.
    """

    def sightings() -> Iterator[Message]:
        payers, session = Payers(), None
        for file in transcript_files(path):
            if not (session and file.is_relative_to(session)):
                payers, session = Payers(), file.with_suffix("")
            place = Place()
            yield from read_messages(file, place, payers)
            if progress:
                progress(place.offset)

    pricing = Pricing(settings, billing, "imported")
    return filter(None, map(pricing.call, fullest(sightings())))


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


def read_messages(file: Path, place: Place, payers: Payers) -> Iterator[Message]:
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
                        if whole:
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
    if line.type != "assistant" or not isinstance(reply, _Reply) or reply.model == "<synthetic>":
        return None
    # Imported late, so that a hook with nothing new to book does not pay for it.
    from router.dialects.messages_meter import MessagesMeter

    reading = Reading()
    MessagesMeter(reading).read_body(msgspec.json.encode(reply))
    if not (reply.id and reply.model and reading.usage):
        raise ValueError("its reply lacks an id, a model or whole token counts")
    moment = msgspec.convert(line.timestamp, datetime)
    at = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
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


def fullest(sightings: Iterable[Message]) -> Iterator[Message]:
    """Each reply's last count, from the session that made it. The sifting is on disk, to spare memory."""
    rows = (
        (
            m.id,
            m.at,
            sum(u.output for u in m.usage) * 4 + m.finished * 2 - m.copied,
            msgspec.msgpack.encode(m),
        )
        for m in sightings
    )
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE seen (id TEXT PRIMARY KEY, at INTEGER, worth INTEGER, message BLOB)")
        scratch.executemany(
            "INSERT INTO seen VALUES (?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
            "SET worth = excluded.worth, message = excluded.message WHERE excluded.worth > worth",
            rows,
        )
        for (packed,) in scratch.execute("SELECT message FROM seen ORDER BY at, id"):
            yield msgspec.msgpack.decode(packed, type=Message)


def claude_engine(settings: Settings) -> EngineSettings | None:
    engines = [e for e in settings.engines.values() if e.engine.provider == "anthropic"]
    billed = [e for e in engines if e.engine.billing != "free"]
    return next((e for e in billed if e.engine.name == "PNC"), next(iter(billed), None))


def usual_billing(settings: Settings) -> Billing:
    """As the proxy has it: with no API key for Claude, it is a subscription."""
    claude = claude_engine(settings)
    return "subscription" if claude is None or claude.takes_login else "paid"


class Pricing:
    def __init__(self, settings: Settings, billing: Billing | None, outcome: Outcome) -> None:
        self._prices, self._outcome = PriceBook(settings), outcome
        self._claude, self._billing = claude_engine(settings), billing or usual_billing(settings)
        self._others = {
            model.partition("/")[2]: engine
            for engine in reversed(list(settings.engines.values()))
            for model in filter(None, (engine.model, engine.economy_model))
            if not model.startswith("anthropic/claude")
        }

    def call(self, message: Message) -> Call | None:
        """None for a model that is neither Claude nor one of the engines'."""
        engine: EngineSettings | None
        if other := self._others.get(message.model):
            engine, provider, billing = other, other.engine.provider, other.engine.billing
        elif message.model.startswith("claude"):
            engine, provider, billing = self._claude, "anthropic", message.billing or self._billing
        else:
            return None
        call = Call(
            id=ID_PREFIX + message.id,
            at=message.at,
            engine=engine.engine.name if engine else UNLISTED_CLAUDE,
            model=f"{provider}/{message.model}",
            billing=billing,
            outcome=self._outcome,
            session=message.session,
            project=_project(message.folder),
            agent=message.agent,
            reply_id=message.id,
            estimated=not message.finished,
        )
        parts = []
        for usage in message.usage:
            try:
                tariff = self._prices.tariff(f"{provider}/{usage.model or message.model}", engine)
            except SettingsError:
                if billing == "paid" or engine is None:
                    raise
                # Nothing was charged, so a retired model's tokens need not wait for its list price.
                tariff, call.estimated = self._prices.tariff(engine.model, engine), True
            parts.append((usage, tariff))
        return priced(call, parts)


@lru_cache(maxsize=1024)
def _project(folder: str | None) -> str | None:
    if not folder:
        return None
    here = Path(folder)
    # Unlike Path.exists, this never raises for a folder that is out of reach.
    return next((p for p in (here, *here.parents) if os.path.lexists(p / ".git")), here).name or None

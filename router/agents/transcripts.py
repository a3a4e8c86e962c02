"""The usage in Claude Code's transcripts, as rows for the ledger."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import msgspec

from router.agents.project import project_of
from router.agents.transcript_lines import Message, Payers, Place, has_totals, read_messages, transcript_files
from router.booking.rows import priced
from router.config.engines import EngineSettings
from router.config.prices import PriceBook
from router.config.settings import Settings
from router.errors import SettingsError
from router.store.ledger import open_ledger
from router.types import Billing, Call, Micros, Outcome
lazy from router.agents.transcript_totals import unlisted

ID_PREFIX = "claude_"
UNLISTED_CLAUDE = "claude-code"
"""The engine's name in the ledger when the settings list no Claude engine."""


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
            if session == file.with_suffix("") and has_totals(file, 0):
                yield from unlisted_usage(file, 0, settings)
            if progress:
                progress(place.offset)

    pricing = Pricing(settings, billing, "imported")
    return filter(None, map(pricing.call, fullest(sightings())))


def unlisted_usage(transcript: Path, offset: int, settings: Settings) -> Iterator[Message]:
    """What only the totals from `offset` on hold, such as compaction, unless a proxy may have booked it."""
    files = transcript_files(transcript)
    replies = fullest(m for file in files for m in read_messages(file, Place(), Payers(), warn=False))
    for message, began, direct in unlisted(transcript, replies, offset):
        if direct or not _proxy_was_busy(settings, began, message.at):
            yield message


def _proxy_was_busy(settings: Settings, start: Micros, end: Micros) -> bool:
    """These calls have no ids to look for, so their time has to do."""
    sql = "SELECT 1 FROM calls WHERE at BETWEEN ? AND ? AND outcome NOT IN ('recorded', 'imported') LIMIT 1"
    with closing(open_ledger(settings)) as ledger, ledger.transaction(write=False):
        return ledger.database.execute(sql, (start, end)).fetchone() is not None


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
            project=project_at(message.folder),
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
def project_at(folder: str | None) -> str | None:
    return project_of(Path(folder)) if folder else None

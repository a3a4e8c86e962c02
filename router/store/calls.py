"""The ledger's rows: one for each call."""

import os

from msgspec.structs import astuple

from router.budget.windows import iso
from router.pricing.money import to_usd
from router.store.database import Database, Row
from router.store.meters import Meters
from router.types import SECOND, Call, Micros

COLUMNS = Call.__struct_fields__
_APPEND = f"INSERT INTO calls VALUES ({', '.join('?' * len(COLUMNS))})"
INSERT = f"{_APPEND} ON CONFLICT (id) DO NOTHING"


def new_id(kind: str, now: Micros) -> str:
    """In order of time, so that new rows land together in an index."""
    return f"{kind}_{now:013x}{os.urandom(8).hex()}"


def from_row(row: Row) -> Call:
    call = Call(**dict(zip(COLUMNS, row, strict=True)))
    call.estimated = bool(call.estimated)
    return call


class Calls:
    def __init__(self, database: Database, meters: Meters) -> None:
        self._database, self._meters = database, meters

    def add(self, call: Call) -> bool:
        """False if a call with its id is there already."""
        added = self._database.execute(INSERT, astuple(call)).rowcount > 0
        if added:
            self._meters.count(call)
        return added

    def append(self, call: Call) -> None:
        """For a call that cannot be there yet, as when its hold was still open. It saves a round trip."""
        self._database.write(_APPEND, astuple(call))
        self._meters.count(call)

    def replace(self, old: Call, new: Call) -> None:
        self._database.write("DELETE FROM calls WHERE id = ?", (old.id,))
        self._database.write("INSERT INTO amendments VALUES (?)", (old.at,))
        self._meters.count(old, -1)
        self.append(new)

    def get(self, call_id: str) -> Call | None:
        row = self._database.execute("SELECT * FROM calls WHERE id = ?", (call_id,)).fetchone()
        return from_row(row) if row else None

    def any_importing(self) -> bool:
        return self._database.execute("SELECT 1 FROM imports LIMIT 1").fetchone() is not None

    def with_reply(self, reply_id: str) -> Call | None:
        """The call that first gave this reply."""
        sql = "SELECT * FROM calls WHERE reply_id = ? ORDER BY at LIMIT 1"
        row = self._database.execute(sql, (reply_id,)).fetchone()
        return from_row(row) if row else None


def call_json(call: Call) -> dict[str, object]:
    """A line of the export."""
    return {
        "id": call.id,
        "timestamp": iso(call.at),
        "engine": call.engine,
        "model": call.model,
        "mode": call.mode,
        "task_type": call.task_type,
        "reason": call.reason,
        "session_id": call.session,
        "project": call.project,
        "wave": call.wave,
        "agent": call.agent,
        "key": call.key,
        "reply_id": call.reply_id,
        "input_tokens": call.input_tokens,
        "output_tokens": call.output_tokens,
        "cache_read_tokens": call.cache_read_tokens,
        "cache_create_tokens": call.cache_create_tokens,
        "cache_create_long_tokens": call.cache_create_long_tokens,
        "cost_usd": to_usd(call.cost),
        "list_cost_usd": to_usd(call.list_cost),
        "estimated_cost": None if call.estimated_cost is None else to_usd(call.estimated_cost),
        "estimated": call.estimated,
        "outcome": call.outcome,
        "billing": call.billing,
        "cache_saving_usd": to_usd(call.cache_saving),
        "seconds": None if call.duration is None else call.duration / SECOND,
    }

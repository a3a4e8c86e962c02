"""Answers kept for reuse. Of a request there is only a fingerprint."""

import msgspec
from msgspec import Struct

from router.store.database import Database
from router.types import Micros, Mode, Nanos

ROW_BYTES = 400
"""About what a row and its index entries take beside the answer."""


class Origin(Struct, frozen=True, kw_only=True):
    """The call that gave an answer."""

    at: Micros
    option: str
    mode: Mode
    list_cost: Nanos
    reply_id: str | None


class Answers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, fingerprint: str, now: Micros) -> tuple[Origin, bytes] | None:
        sql = "SELECT origin, body FROM answers WHERE fingerprint = ? AND expires_at > ?"
        row = self._database.execute(sql, (fingerprint, now)).fetchone()
        return (msgspec.json.decode(row[0], type=Origin), bytes(row[1])) if row else None

    def put(self, fingerprint: str, origin: Origin, body: bytes, expires_at: Micros, room: int) -> None:
        """The oldest give way. Answers are laid end to end, so that their total is never summed."""
        execute, write, size = self._database.execute, self._database.write, len(body) + ROW_BYTES
        if size > room:
            return
        write("DELETE FROM answers WHERE fingerprint = ?", (fingerprint,))
        [start] = execute("SELECT start + size FROM answers ORDER BY start DESC LIMIT 1").fetchone() or [0]
        write("DELETE FROM answers WHERE start < ?", (start + size - room,))
        write(
            "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?)",
            (fingerprint, start, size, expires_at, msgspec.json.encode(origin).decode(), body),
        )

    def delete_expired(self, now: Micros) -> bool:
        return self._database.execute("DELETE FROM answers WHERE expires_at <= ?", (now,)).rowcount > 0

"""The worst case of each call in flight. A hold is a lease: if it runs out, that worst case is booked."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from router.budget.limits import Amounts
from router.store.database import Database
from router.store.scopes import scopes_of
from router.types import SECOND, Call, Micros

LEASE: Micros = 60 * SECOND
_NOTHING = Amounts()
_decode = msgspec.json.Decoder(Call).decode


class Lease(NamedTuple):
    call_id: str
    owner: str
    expires_at: Micros


class Holds:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._open: dict[str, tuple[Call, Amounts, list[str]]] = {}
        self._held: dict[str, Amounts] = {}
        self.taken: list[Call] = []
        self.released: list[str] = []

    def held(self, scope: str) -> Amounts:
        return self._held.get(scope, _NOTHING)

    def add(self, worst_case: Call, owner: str) -> None:
        self._database.write(
            "INSERT INTO holds VALUES (?, ?, ?, ?)",
            (worst_case.id, owner, worst_case.at + LEASE, msgspec.json.encode(worst_case).decode()),
        )
        self._remember(worst_case)
        self.taken.append(worst_case)

    def remove(self, call_id: str) -> Call | None:
        if call_id not in self._open:
            return None
        self._database.write("DELETE FROM holds WHERE id = ?", (call_id,))
        self.released.append(call_id)
        return self._drop(call_id)

    def renew(self, call_ids: Iterable[str], now: Micros) -> None:
        self._database.executemany(
            "UPDATE holds SET expires_at = ? WHERE id = ?", [(now + LEASE, call_id) for call_id in call_ids]
        )

    def leases(self) -> list[Lease]:
        if not self._open:
            return []
        rows = self._database.execute("SELECT id, owner, expires_at FROM holds").fetchall()
        # Nobody could renew a lease while the database was down.
        soonest = self._database.up_since + LEASE // 2
        return [Lease(call_id, owner, max(expires_at, soonest)) for call_id, owner, expires_at in rows]

    def follow(self, taken: Iterable[Call], released: Iterable[str]) -> None:
        for worst_case in taken:
            self._remember(worst_case)
        for call_id in released:
            self._drop(call_id)

    def reload(self) -> None:
        rows = dict(self._database.execute("SELECT id, worst_case FROM holds").fetchall())
        for call_id in self._open.keys() - rows.keys():
            self._drop(call_id)
        for call_id in rows.keys() - self._open.keys():
            self._remember(_decode(rows[call_id]))

    def _remember(self, call: Call) -> None:
        _, amounts, scopes = self._open[call.id] = call, Amounts.of(call), scopes_of(call)
        for scope in scopes:
            if scope not in self._held:
                self._held[scope] = Amounts()
            self._held[scope].add(amounts)

    def _drop(self, call_id: str) -> Call:
        call, amounts, scopes = self._open.pop(call_id)
        for scope in scopes:
            held = self._held[scope]
            held.add(amounts, -1)
            if not held.requests:
                del self._held[scope]
        return call

"""A key buys a link, which is good once, for a cookie. Both are in the ledger, so every worker knows them."""

import hmac
import secrets
from typing import Literal

from router.booking.keys import TeamKey, key_with_digest
from router.errors import Unauthorized
from router.store.ledger import Ledger
from router.types import DAY, MINUTE, Micros

Kind = Literal["link", "cookie"]
LIFETIMES: dict[Kind, Micros] = {"link": 5 * MINUTE, "cookie": 7 * DAY}
MOST_FOR_A_KEY = 100
"""Of each kind. One more ends the oldest."""


Viewer = TeamKey | None
"""None is the owner."""


class SignIns:
    """Its methods run inside a transaction."""

    def __init__(self, owner_key: bytes) -> None:
        self._owner_key = owner_key

    def issue(self, ledger: Ledger, kind: Kind, viewer: Viewer) -> str:
        token, key, database = secrets.token_urlsafe(32), viewer.digest if viewer else "", ledger.database
        database.execute(
            """DELETE FROM sign_ins WHERE expires_at <= ? OR digest IN (
                   SELECT digest FROM sign_ins WHERE key_digest = ? AND digest LIKE ?
                   ORDER BY expires_at DESC LIMIT 1000 OFFSET ?)""",
            (ledger.now, key, f"{kind}/%", MOST_FOR_A_KEY - 1),
        )
        row = self._digest(kind, token), key, ledger.now + LIFETIMES[kind]
        database.execute("INSERT INTO sign_ins VALUES (?, ?, ?)", row)
        return token

    def viewer(self, ledger: Ledger, kind: Kind, token: str) -> Viewer:
        sql = "SELECT key_digest FROM sign_ins WHERE digest = ? AND expires_at > ?"
        row = ledger.database.execute(sql, (self._digest(kind, token), ledger.now)).fetchone()
        key = key_with_digest(ledger, row[0]) if row and row[0] else None
        if row is None or (row[0] and key is None):
            ended = "That link has been used, or has expired." if kind == "link" else "The sign-in has ended."
            raise Unauthorized(ended)
        return key

    def redeem(self, ledger: Ledger, link: str) -> str:
        viewer = self.viewer(ledger, "link", link)
        self.end(ledger, "link", link)
        return self.issue(ledger, "cookie", viewer)

    def end(self, ledger: Ledger, kind: Kind, token: str) -> None:
        ledger.database.execute("DELETE FROM sign_ins WHERE digest = ?", (self._digest(kind, token),))

    def _digest(self, kind: Kind, token: str) -> str:
        """Keyed, so that changing the owner's key signs everyone out."""
        return f"{kind}/{hmac.digest(self._owner_key, token.encode(errors='replace'), 'sha256').hex()}"

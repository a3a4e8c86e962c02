"""What is known of each conversation's last turn. Digests and counts only, never text."""

from array import array

import msgspec
from xxhash import xxh3_64_intdigest

from router.store.database import Database
from router.types import DAY, Labels, Micros, Mode, Part

REMEMBERED_FOR: Micros = DAY


class Turn(msgspec.Struct, frozen=True, array_like=True):
    asked: str
    """The request's `model`."""
    mode: Mode
    home: str
    """The option that routing wanted."""
    served_by: str
    """The option that answered. It differs from `home` after a failure."""
    prompt_tokens: int | None
    """The provider's own count."""
    warm_until: Micros
    packed_digests: bytes

    @property
    def digests(self) -> list[int]:
        return array("Q", self.packed_digests).tolist()


_decode = msgspec.json.Decoder(Turn).decode


def pack(parts: list[Part]) -> bytes:
    return array("Q", [part.digest for part in parts]).tobytes()


def conversation_id(opening: int, labels: Labels) -> int:
    return xxh3_64_intdigest(f"{opening}\n{labels.key}\n{labels.session}".encode()) >> 1


class Conversations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def last_turn(self, conversation: int) -> Turn | None:
        sql = "SELECT last_turn FROM conversations WHERE id = ?"
        row = self._database.execute(sql, (conversation,)).fetchone()
        return _decode(row[0]) if row else None

    def note(self, conversation: int, turn: Turn, now: Micros) -> None:
        self._database.write(
            """INSERT INTO conversations VALUES (?, ?, ?)
               ON CONFLICT (id) DO UPDATE SET at = excluded.at, last_turn = excluded.last_turn""",
            (conversation, now, msgspec.json.encode(turn).decode()),
        )

    def prune(self, now: Micros) -> None:
        self._database.write("DELETE FROM conversations WHERE at < ?", (now - REMEMBERED_FOR,))

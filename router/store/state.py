"""Small named values that processes must agree on, such as a limit that was set or an alert already sent."""

from collections.abc import Iterable
from typing import Any

import msgspec

from router.store.database import Database

MOST_REMEMBERED = 100_000


class State:
    """Values are remembered between transactions, so they must not be changed in place."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Any] = {}
        self.changed: set[str] = set()
        self.version = 0
        """It moves whenever this process or another may have changed a value. It means nothing to others."""

    def get[T](self, name: str, kind: type[T]) -> T | None:
        if name not in self._known:
            if len(self._known) > MOST_REMEMBERED:
                self.forget()
            row = self._database.execute("SELECT value FROM state WHERE name = ?", (name,)).fetchone()
            self._known[name] = row and msgspec.json.decode(row[0], type=kind)
        value: T | None = self._known[name]
        return value

    def each[T](self, prefix: str, kind: type[T]) -> dict[str, T]:
        """By the rest of each name."""
        rows = self._database.execute(
            "SELECT name, value FROM state WHERE SUBSTR(name, 1, ?) = ? ORDER BY name", (len(prefix), prefix)
        )
        return {name[len(prefix) :]: msgspec.json.decode(value, type=kind) for name, value in rows.fetchall()}

    def put(self, name: str, value: object) -> None:
        """None deletes it."""
        if value is None:
            self._database.write("DELETE FROM state WHERE name = ?", (name,))
        else:
            self._database.write(
                "INSERT INTO state VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value",
                (name, msgspec.json.encode(value).decode()),
            )
        self._known[name] = value
        self.changed.add(name)
        self.version += 1

    def remembered(self) -> dict[str, object]:
        return {name: value for name, value in self._known.items() if value is not None}

    def follow(self, changed: Iterable[str]) -> None:
        for name in changed:
            self._known.pop(name, None)
            self.version += 1

    def forget(self) -> None:
        self._known.clear()
        self.version += 1

"""Statements for PostgreSQL, sent together and prepared once.

psycopg's cursors spend several times longer on a statement, and every node waits while this one has the
lock. They also wait for ever on a server that has frozen.
"""

import re
import selectors
from collections.abc import Sequence
from itertools import count

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format
from psycopg.pq.abc import PGresult

from router.store.database import Parameters, Row, Statement

MOST_PREPARED = 500
_INFERRED, _BYTEA, _BIGINT, _INTEGER, _DOUBLE = 0, 17, 20, 23, 701
_MARK_OR_QUOTED = re.compile(r"\?|'[^']*'|--.*")


class Pipeline:
    def __init__(self, connection: psycopg.Connection[Row]) -> None:
        self._connection, self._wire = connection, connection.pgconn
        self._transformer = Transformer(connection)
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._wire.socket, selectors.EVENT_READ)
        self._wire.enter_pipeline_mode()

    def exchange(self, statements: Sequence[Statement], seconds: float | None) -> PGresult:
        """One round trip, which gives the last statement's result. After an error, `close` it."""
        for statement in statements:
            self._send(*statement)
        self._wire.pipeline_sync()
        while self._wire.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._wait(seconds)
            self._selector.modify(self._socket, selectors.EVENT_READ)
        last = None
        while True:
            while self._wire.is_busy():
                self._wait(seconds)
            if (result := self._wire.get_result()) is None:
                if self._connection.broken:
                    raise psycopg.OperationalError("the connection was lost")
            elif result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
            elif result.status == ExecStatus.PIPELINE_SYNC:
                assert last
                return last
            else:
                last = result

    def rows(self, result: PGresult) -> list[Row]:
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def close(self) -> None:
        self._selector.close()
        self._connection.close()

    @property
    def _socket(self) -> int:
        return self._wire.socket

    def _wait(self, seconds: float | None) -> None:
        if not self._selector.select(seconds):
            raise psycopg.OperationalError(f"no answer in {seconds:g} seconds")
        self._wire.consume_input()

    def _send(self, sql: str, parameters: Parameters) -> None:
        types, values = zip(*map(_encode, parameters), strict=True) if parameters else ((), ())
        formats = [Format(kind == _BYTEA) for kind in types] if _BYTEA in types else None
        name = self._prepared.get((sql, types))
        if name is None:
            if len(self._prepared) >= MOST_PREPARED:
                self._wire.send_query_params(b"DEALLOCATE ALL", None)
                self._prepared.clear()
            name = self._prepared[sql, types] = b"s%d" % len(self._prepared)
            self._wire.send_prepare(name, _numbered(sql), types)
        self._wire.send_query_prepared(name, values, formats)


def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return _MARK_OR_QUOTED.sub(
        lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql
    ).encode()


def _encode(value: object) -> tuple[int, bytes | None]:
    if value is None:
        return _INFERRED, None
    if isinstance(value, str):
        # PostgreSQL's text cannot hold this one character.
        return _INFERRED, value.replace("\0", "\ufffd").encode()
    if isinstance(value, bool):
        return _INFERRED, b"%d" % value
    if isinstance(value, int):
        return _INTEGER if -(2**31) <= value < 2**31 else _BIGINT, b"%d" % value
    if isinstance(value, float):
        return _DOUBLE, b"%r" % value
    assert isinstance(value, bytes | bytearray | memoryview)
    return _BYTEA, bytes(value)

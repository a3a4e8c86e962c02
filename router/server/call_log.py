"""One JSON line on standard output for each call. A slow reader never holds the proxy up."""

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from select import PIPE_BUF, select

from msgspec.json import encode

from router.store.calls import call_json
from router.types import Call

STDOUT, STDERR = 1, 2
MOST_WAITING = 10_000
"""Lines kept for a reader that has fallen behind. Later ones are dropped, and counted."""
GATHER_SECONDS = 0.05
"""Waking the writer for every line would cost more than the line does."""
CLOSING_WAIT = 2.0


@contextmanager
def call_log(descriptor: int = STDOUT) -> Iterator[Callable[[Call], None]]:
    """Gives an observer for `Desk.on_booked`."""
    root = logging.getLogger()
    usual = root.handlers
    with closing(_Outlet(descriptor, _call_line)) as calls, closing(_Outlet(STDERR, _text_line)) as messages:
        # After `2>&1`, a warning would wait on the pipe that the calls have filled.
        root.handlers = [_Handler(messages)]
        try:
            yield calls.send
        finally:
            root.handlers = usual


def _call_line(call: Call) -> bytes:
    return encode({"event": "call", **call_json(call)}) + b"\n"


def _text_line(text: str) -> bytes:
    return f"{text}\n".encode(errors="replace")


class _Outlet[T]:
    def __init__(self, descriptor: int, render: Callable[[T], bytes]) -> None:
        self._descriptor, self._render = descriptor, render
        self._waiting: deque[T] = deque()
        self._dropped = self._reported = 0
        self._wanted, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def send(self, item: T) -> None:
        if len(self._waiting) < MOST_WAITING:
            self._waiting.append(item)
        else:
            self._dropped += 1
        if not self._wanted.is_set():
            self._wanted.set()

    def close(self) -> None:
        self._closing.set()
        self._wanted.set()
        self._thread.join(CLOSING_WAIT)

    def _run(self) -> None:
        last_round = False
        while not last_round:
            self._wanted.wait()
            self._wanted.clear()
            last_round = self._closing.wait(GATHER_SECONDS)
            # A closed pipe or a full disk loses lines of the log, and the ledger still has the calls.
            with suppress(OSError):
                self._drain()

    def _drain(self) -> None:
        batch = b""
        for line in self._lines():
            # A pipe keeps a write of this size whole, so workers that share one never split a line.
            if len(batch) + len(line) > PIPE_BUF:
                self._write(batch)
                batch = b""
            batch += line
        self._write(batch)

    def _lines(self) -> Iterator[bytes]:
        while self._waiting:
            yield self._render(self._waiting.popleft())
        if dropped := self._dropped - self._reported:
            self._reported += dropped
            yield encode({"event": "lines_dropped", "count": dropped}) + b"\n"

    def _write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                # Node.js leaves the pipes that it shares with a child non-blocking.
                select([], [self._descriptor], [])


class _Handler(logging.Handler):
    def __init__(self, outlet: _Outlet[str]) -> None:
        super().__init__()
        self._outlet = outlet

    def emit(self, record: logging.LogRecord) -> None:
        self._outlet.send(self.format(record))

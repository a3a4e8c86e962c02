"""The one thread that touches the ledger for an event loop. What arrives together shares a commit."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from router.booking import Books
from router.errors import LedgerError, RouterError

T = TypeVar("T")
RETRY_SECONDS = 0.5
LARGEST_BATCH = 256

log = logging.getLogger("router.ledger")


class Errand(NamedTuple):
    work: Callable[[], Any]
    """It touches nothing but the ledger, since it is run again if its transaction is rolled back."""
    future: asyncio.Future[Any] | None = None
    in_outage: Callable[[LedgerError], Any] | None = None
    """What to do instead, reading only, when the ledger cannot be written."""
    must_happen: bool = False
    """It is kept through an outage, and done when the ledger recovers."""
    unwanted: Callable[[Any], None] | None = None
    """Gets the result if whoever asked has left."""


class _Result(NamedTuple):
    value: Any = None
    error: Exception | None = None


class Clerk:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._loop = asyncio.get_running_loop()
        self._gathered: list[Errand] = []
        self._queue: SimpleQueue[list[Errand] | None] = SimpleQueue()
        self._owed: list[Errand] = []
        self.outage: LedgerError | None = None
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)
        self._thread.start()

    def send(self, errand: Errand) -> None:
        if not self._gathered:
            self._loop.call_soon(self._hand_over)
        self._gathered.append(errand)

    async def ask(
        self,
        work: Callable[[], T],
        *,
        in_outage: Callable[[LedgerError], T] | None = None,
        must_happen: bool = False,
        unwanted: Callable[[T | None], None] | None = None,
    ) -> T:
        """The work is done even if the asking task is cancelled."""
        future: asyncio.Future[T] = self._loop.create_future()
        self.send(Errand(work, future, in_outage, must_happen, unwanted))
        try:
            return await future
        except asyncio.CancelledError:
            if unwanted and not future.cancelled() and future.done():
                unwanted(None if future.exception() else future.result())
            raise

    async def close(self) -> None:
        # Twice, because the first may bring results whose holds must be given back.
        for _ in range(2):
            with suppress(LedgerError):
                await self.ask(lambda: None)
        self._hand_over()
        self._queue.put(None)
        await asyncio.to_thread(self._thread.join)

    def _hand_over(self) -> None:
        if self._gathered:
            self._queue.put(self._gathered)
            self._gathered = []

    def _run(self) -> None:
        while (batch := self._take()) is not None:
            batch, self._owed = self._owed + batch, []
            self._loop.call_soon_threadsafe(_deliver, batch, self._perform(batch))
        if self._owed:
            log.error(
                "%d finished call(s) could not be booked; their holds will be, in full", len(self._owed)
            )
        self._books.ledger.close()

    def _take(self) -> list[Errand] | None:
        try:
            batch = self._queue.get(timeout=RETRY_SECONDS if self._owed else None)
        except Empty:
            return []
        while batch is not None and len(batch) < LARGEST_BATCH and not self._queue.empty():
            if (more := self._queue.get()) is None:
                self._queue.put(None)
                break
            batch += more
        return batch

    def _perform(self, batch: list[Errand]) -> list[_Result]:
        try:
            with self._books.writing(patient=self.outage is None):
                results = [_attempt(errand.work) for errand in batch]
        except LedgerError as outage:
            if self.outage is None:
                log.error("Paid calls are refused for now. %s", outage)
            self.outage = outage
            self._owed += [Errand(errand.work, must_happen=True) for errand in batch if errand.must_happen]
            return [self._without_writing(errand, outage) for errand in batch]
        except Exception as fault:
            # One errand's fault must not take the others' work with it.
            if len(batch) > 1:
                return [result for errand in batch for result in self._perform([errand])]
            log.exception("A ledger operation failed")
            return [_Result(error=fault)]
        if self.outage:
            log.warning("The ledger can be written again")
            self.outage = None
        return results

    def _without_writing(self, errand: Errand, outage: LedgerError) -> _Result:
        if (instead := errand.in_outage) is None:
            return _Result(error=outage)
        try:
            with self._books.reading():
                return _attempt(lambda: instead(outage))
        except Exception as error:  # noqa: BLE001 - it is raised again in the task that asked
            return _Result(error=error)


def _attempt(work: Callable[[], Any]) -> _Result:
    """A refusal is a result like any other: what was noted on the way to it is committed."""
    try:
        return _Result(work())
    except RouterError as error:
        return _Result(error=error)


def _deliver(batch: list[Errand], results: list[_Result]) -> None:
    for errand, (value, error) in zip(batch, results, strict=True):
        future = errand.future
        if future is None:
            continue
        if future.cancelled():
            if errand.unwanted:
                errand.unwanted(value)
        elif error:
            future.set_exception(error)
        else:
            future.set_result(value)

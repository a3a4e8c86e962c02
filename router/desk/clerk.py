"""The one thread that touches the ledger for an event loop. What arrives together shares a commit."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from router.booking import Books
from router.errors import LedgerError, RouterError

RETRY_SECONDS = 0.5
LARGEST_BATCH = 256
MEMORY_TRUSTED_SECONDS = 900
"""How long free engines carry on with a ledger that cannot be read, and so cannot revoke a key."""

log = logging.getLogger("router.ledger")


class Errand(NamedTuple):
    work: Callable[[], Any]
    """It touches nothing but the ledger, since it is run again if its transaction is rolled back."""
    future: asyncio.Future[Any] | None = None
    in_outage: Callable[[Books, LedgerError], Any] | None = None
    """What to do instead, reading only, when the ledger cannot be written."""
    from_memory: bool = False
    """If it cannot be read either, `in_outage` may make do with what this process remembers of it."""
    must_happen: bool = False
    """It is kept through an outage, and done when the ledger recovers."""
    unwanted: Callable[[Any], None] | None = None
    """Gets the result if whoever asked has left, or was told of an outage."""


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
        self._stand_in: Books | None = None
        self._last_contact = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="ledger", daemon=True)
        self._thread.start()

    def send(self, errand: Errand) -> None:
        if not self._gathered:
            self._loop.call_soon(self._hand_over)
        self._gathered.append(errand)

    async def ask[T](
        self,
        work: Callable[[], T],
        *,
        in_outage: Callable[[Books, LedgerError], T] | None = None,
        from_memory: bool = False,
        must_happen: bool = False,
        unwanted: Callable[[T | None], None] | None = None,
    ) -> T:
        """The work is done even if the asking task is cancelled."""
        future: asyncio.Future[T] = self._loop.create_future()
        self.send(Errand(work, future, in_outage, from_memory, must_happen, unwanted))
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
            self._pay_what_is_owed()
            if batch:
                self._serve(batch)
        if self._owed:
            log.error(
                "%d finished call(s) could not be booked; their holds will be, in full", len(self._owed)
            )
        self._books.ledger.close()
        self._drop_stand_in()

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

    def _pay_what_is_owed(self) -> None:
        with suppress(LedgerError):
            while batch := self._owed[:LARGEST_BATCH]:
                for part, results in self._perform(batch):
                    del self._owed[: len(part)]
                    self._loop.call_soon_threadsafe(_deliver, part, results)

    def _serve(self, batch: list[Errand]) -> None:
        done = 0
        # While anything is owed the ledger has only just failed, and its totals would be too low.
        with suppress(LedgerError):
            for part, results in () if self._owed else self._perform(batch):
                done += len(part)
                self._loop.call_soon_threadsafe(_deliver, part, results)
        if rest := batch[done:]:
            self._owed += [errand._replace(future=None) for errand in rest if errand.must_happen]
            self._loop.call_soon_threadsafe(_deliver, rest, self._without_writing(rest))

    def _perform(self, batch: list[Errand]) -> Iterator[tuple[list[Errand], list[_Result]]]:
        """In one transaction, unless one errand's fault would take the others' work with it."""
        try:
            with self._books.writing(patient=self.outage is None):
                results = [_attempt(errand.work) for errand in batch]
        except LedgerError as outage:
            if self.outage is None:
                log.error("Paid calls are refused for now. %s", outage)
            self.outage = outage
            raise
        except Exception as fault:
            if len(batch) > 1:
                for errand in batch:
                    yield from self._perform([errand])
            else:
                log.exception("A ledger operation failed")
                yield batch, [_Result(error=fault)]
            return
        self._last_contact = time.monotonic()
        if self.outage:
            log.warning("The ledger can be written again")
            self.outage = None
            self._drop_stand_in()
        yield batch, results

    def _without_writing(self, batch: list[Errand]) -> list[_Result]:
        assert self.outage
        outage, results = self.outage, []
        books: Books | None = self._books
        for errand in batch:
            result = books and _instead(errand, books, outage)
            if result is None:
                books = None
                trusted = (
                    errand.from_memory and time.monotonic() - self._last_contact < MEMORY_TRUSTED_SECONDS
                )
                result = _instead(errand, self._remembered(), outage) if trusted else None
            elif errand.in_outage:
                self._last_contact = time.monotonic()
            results.append(result or _Result(error=LedgerError(str(outage), retry_after=outage.retry_after)))
        return results

    def _remembered(self) -> Books:
        if self._stand_in is None:
            self._stand_in = Books(self._books.ledger.stand_in(), self._books.settings, lambda event: None)
        return self._stand_in

    def _drop_stand_in(self) -> None:
        if self._stand_in:
            self._stand_in.ledger.close()
            self._stand_in = None


def _instead(errand: Errand, books: Books, outage: LedgerError) -> _Result | None:
    """None if these books cannot be read."""
    # An error of its own, since raising one adds to its traceback.
    outage = LedgerError(str(outage), retry_after=outage.retry_after)
    if errand.in_outage is None:
        return _Result(error=outage)
    try:
        with books.reading():
            return _attempt(partial(errand.in_outage, books, outage))
    except LedgerError:
        return None
    except Exception as fault:  # noqa: BLE001 - it is raised again in the task that asked
        return _Result(error=fault)


def _attempt(work: Callable[[], Any]) -> _Result:
    """A refusal is a result like any other: what was noted on the way to it is committed."""
    try:
        return _Result(work())
    except RouterError as error:
        return _Result(error=error)


def _deliver(batch: list[Errand], results: list[_Result]) -> None:
    for errand, (value, error) in zip(batch, results, strict=True):
        future = errand.future
        if future is None or future.cancelled():
            if errand.unwanted:
                errand.unwanted(value)
        elif error:
            future.set_exception(error)
        else:
            future.set_result(value)

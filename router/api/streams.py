"""An answer's text as it arrives, for a thread or for an event loop."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Self
lazy import asyncio

from router.api.results import Completion, Decision
from router.errors import RouterError
lazy from router.api.exchange import Exchange
lazy from router.decide.ticket import Ticket, decision_json


class _Stream:
    """Its pieces: an empty text once the answer has begun, the texts, and None. Unstreamed, None alone."""

    def __init__(
        self, ticket: Ticket, plain: str | None, owner: object, put: Callable[[str | None], object]
    ) -> None:
        self._ticket = ticket
        self._owner = owner  # A Router that is collected stops its calls.
        self._exchange = Exchange(ticket, plain, put)
        self._errand = self._exchange.errand
        self._errand.ended.add_done_callback(lambda _: put(None))
        self._over = False
        weakref.finalize(self, self._errand.stop).atexit = False

    @property
    def decision(self) -> Decision:
        """Who is answering, and why."""
        assert self._exchange.answer
        return Decision._of(decision_json(self._ticket, self._exchange.answer.decision))

    @property
    def completion(self) -> Completion:
        """The answer and its cost. After `close` or a failure, as much as had arrived."""
        if not self._over:
            raise RouterError("The stream has not ended; read it to its end, or close it, first.")
        return self._exchange.completion()

    def _unless_last(self, piece: str | None, end: type[Exception]) -> str:
        if piece is not None:
            return piece
        was_over, self._over = self._over, True
        if not was_over:
            self._errand.ended.result()
        raise end


class Stream(_Stream):
    """Iterate over it for the text. Leaving its `with` block, or dropping it, stops the call."""

    def __init__(self, ticket: Ticket, plain: str | None, owner: object) -> None:
        self._pieces: SimpleQueue[str | None] = SimpleQueue()
        super().__init__(ticket, plain, owner, self._pieces.put)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            piece = None if self._over else self._pieces.get()
        except KeyboardInterrupt:
            self._errand.stop()
            raise
        return self._unless_last(piece, StopIteration)

    def close(self) -> None:
        """Stops the call, and returns once it is booked."""
        self._over = True
        self._errand.stop()
        self._errand.ended.exception()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_Stream):
    """As `Stream`, with `async for` and `async with`."""

    def __init__(self, ticket: Ticket, plain: str | None, owner: object) -> None:
        loop = asyncio.get_running_loop()
        pieces: asyncio.Queue[str | None] = asyncio.Queue()

        def put(piece: str | None) -> None:
            try:
                loop.call_soon_threadsafe(pieces.put_nowait, piece)
            except RuntimeError:  # The reader's loop has closed.
                errand.stop()

        super().__init__(ticket, plain, owner, put)
        self._pieces, errand = pieces, self._errand

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        try:
            piece = None if self._over else await self._pieces.get()
        except BaseException:
            self._errand.stop()
            raise
        return self._unless_last(piece, StopAsyncIteration)

    async def aclose(self) -> None:
        """Stops the call, and returns once it is booked."""
        self._over = True
        self._errand.stop()
        with suppress(RouterError):
            await asyncio.wrap_future(self._errand.ended)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

"""One request's life. The server, `route --run`, deferred jobs and the Python API all come through here.

read it -> budget status -> mode -> ranked candidates -> hold -> call -> settle -> alerts
                                          ^________ on failure, the next one ________|

With the cache on, an exact repeat leaves after the mode, with the answer that was kept.
"""

import asyncio
from typing import Self

from tenacity import RetryCallState, retry, stop_after_attempt

from router.answers import Answer, Repeat
from router.decide.reuse import fingerprint_of, reuse
from router.decide.ticket import Ticket
from router.desk import Desk
from router.engines import Attempt, Engines, Reply
from router.errors import EngineFailure, LedgerError
from router.lineup import Lineup

__all__ = ["Answer", "Gateway"]

USUAL_RETRY_DELAY, LONGEST_RETRY_DELAY = 0.25, 5.0
"""Seconds. An engine that asks for longer rests that long, and the next one serves."""


class Gateway:
    """Use it with `async with`."""

    def __init__(self, lineup: Lineup) -> None:
        self.desk = Desk(lineup)
        self.engines = Engines()
        self._unattended: set[asyncio.Task[Answer | EngineFailure]] = set()

    async def serve(self, ticket: Ticket) -> Answer:
        """A whole answer, or a stream whose first content has arrived. The caller must `close` it."""
        fingerprint = fingerprint_of(ticket) if self.desk.roster.settings.cache else None
        if fingerprint and (repeat := await self._from_cache(ticket, fingerprint)):
            return repeat
        while True:
            decision = await self.desk.admit(ticket)
            call = self._call(Answer(self.desk, ticket, decision, fingerprint))
            if ticket.request.stream or decision.option.tier == "free":
                result = await call
            else:
                # The provider charges for an unstreamed answer even if its client leaves, so hear it out.
                task = asyncio.create_task(call)
                self._unattended.add(task)
                task.add_done_callback(self._unattended.discard)
                result = await asyncio.shield(task)
            if isinstance(result, Answer):
                return result
            if result.kind == "client":
                raise result
            ticket.failures[decision.option.name] = result

    async def _from_cache(self, ticket: Ticket, fingerprint: str) -> Answer | None:
        try:
            reused = await self.desk.change(lambda books: reuse(books, self.desk.roster, ticket, fingerprint))
        except LedgerError:
            return None
        return reused and Repeat(self.desk, ticket, *reused)

    async def _call(self, answer: Answer) -> Answer | EngineFailure:
        try:
            answer.reply = await _with_one_retry(self.engines, attempt=answer.attempt)
        except BaseException as error:
            await answer.settle(error)
            if isinstance(error, EngineFailure):
                return error
            raise
        if answer.reply.events is None:
            await answer.finish()
        return answer

    async def __aenter__(self) -> Self:
        try:
            await self.desk.open()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await asyncio.gather(*self._unattended, return_exceptions=True)
        finally:
            await self.desk.close()
            await self.engines.close()


def _delay(state: RetryCallState) -> float:
    failure = state.outcome.exception() if state.outcome else None
    return getattr(failure, "retry_after", None) or USUAL_RETRY_DELAY


def _is_worth_retrying(state: RetryCallState) -> bool:
    failure = state.outcome.exception() if state.outcome else None
    transient = isinstance(failure, EngineFailure) and failure.kind == "transient"
    # A try that may be billed has used up its hold.
    return transient and not state.kwargs["attempt"].reading.billable and _delay(state) <= LONGEST_RETRY_DELAY


# Closures over the attempt would keep each request's body in tenacity's reference cycles.
@retry(retry=_is_worth_retrying, wait=_delay, stop=stop_after_attempt(2), reraise=True)
async def _with_one_retry(engines: Engines, *, attempt: Attempt) -> Reply:
    return await engines.call(attempt)

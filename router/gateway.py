"""One request's life. The server, `route --run`, deferred jobs and the Python API all come through here.

read it -> budget status -> mode -> ranked candidates -> hold -> call -> settle -> alerts
                                          ^________ on failure, the next one ________|

With the cache on, an exact repeat leaves after the mode, with the answer that was kept.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Self

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from router.decide.reuse import Copy, fingerprint_of, reuse
from router.decide.settlement import Ending
from router.decide.ticket import Decision, Ticket
from router.desk import Desk
from router.engines import Attempt, Engines, Reply
from router.errors import EngineFailure, LedgerError
from router.lineup import Lineup
from router.store.ledger import Ledger
from router.types import Call, Outcome

USUAL_RETRY_DELAY, LONGEST_RETRY_DELAY = 0.25, 5.0
"""Seconds. An engine that asks for longer rests that long, and the next one serves."""


class Gateway:
    """Use it with `async with`."""

    def __init__(self, lineup: Lineup, ledger: Ledger | None = None) -> None:
        self.desk = Desk(lineup, ledger)
        self.engines = Engines()
        self._unattended: set[asyncio.Task[Answer]] = set()

    async def serve(self, ticket: Ticket) -> "Answer":
        """A whole answer, or a stream whose first content has arrived. The caller must `close` it."""
        fingerprint = fingerprint_of(ticket) if self.desk.roster.settings.cache else None
        if fingerprint and (repeat := await self._from_cache(ticket, fingerprint)):
            return repeat
        while True:
            decision = await self.desk.admit(ticket)
            answer = Answer(self.desk, ticket, decision, fingerprint)
            try:
                if ticket.request.stream or decision.option.tier == "free":
                    return await self._call(answer)
                # The provider charges for an unstreamed answer even if its client leaves, so hear it out.
                return await asyncio.shield(self._unattended_call(answer))
            except EngineFailure as failure:
                if failure.kind == "client":
                    raise
                ticket.failures[decision.option.name] = failure

    async def _from_cache(self, ticket: Ticket, fingerprint: str) -> "Answer | None":
        try:
            reused = await self.desk.change(lambda books: reuse(books, self.desk.roster, ticket, fingerprint))
        except LedgerError:
            return None
        return reused and Repeat(self.desk, ticket, *reused)

    async def _call(self, answer: "Answer") -> "Answer":
        try:
            answer.reply = await self._with_one_retry(answer.attempt)
        except BaseException as error:
            await answer.settle(error)
            raise
        if answer.reply.events is None:
            await answer.finish()
        return answer

    async def _with_one_retry(self, attempt: Attempt) -> Reply:
        def is_worth_retrying(error: BaseException) -> bool:
            # A try that may be billed has used up its hold.
            transient = isinstance(error, EngineFailure) and error.kind == "transient"
            return transient and not attempt.reading.billable and _delay(error) <= LONGEST_RETRY_DELAY

        def pause(state: RetryCallState) -> float:
            return _delay(state.outcome.exception() if state.outcome else None)

        retrying = AsyncRetrying(
            retry=retry_if_exception(is_worth_retrying), wait=pause, stop=stop_after_attempt(2), reraise=True
        )
        return await retrying(self.engines.call, attempt)

    def _unattended_call(self, answer: "Answer") -> asyncio.Task["Answer"]:
        task = asyncio.create_task(self._call(answer))
        self._unattended.add(task)
        task.add_done_callback(self._unattended.discard)
        return task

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


class Answer:
    """One attempt at a request. However it ends, it is settled exactly once."""

    reply: Reply

    def __init__(
        self, desk: Desk, ticket: Ticket, decision: Decision, fingerprint: str | None = None
    ) -> None:
        self._desk, self.ticket, self.decision = desk, ticket, decision
        offer = decision.option.offer
        self.attempt = Attempt(
            request=ticket.request,
            offer=offer,
            output_cap=decision.output_cap,
            prompt_tokens=decision.choice.size.likely,
            login=ticket.caller.login if offer.engine.billing == "subscription" else None,
            switched=decision.switched,
        )
        self.call: Call | None = None
        """Its row in the ledger, once it is booked."""
        self._started = time.monotonic_ns()
        self._settled = False
        self._copy = Copy(fingerprint, ticket.request) if fingerprint else None

    @property
    def headers(self) -> Mapping[str, str]:
        return self.reply.headers

    async def events(self) -> AsyncGenerator[bytes, None]:
        """The stream, in the client's format. It raises EngineFailure if the engine breaks off."""
        assert self.reply.events
        reading = self.attempt.reading
        try:
            async for event in self.reply.events:
                # Booked before the client sees the end, so that its next request meets the new total.
                if reading.counted and not self._settled:
                    await self.settle()
                if self._copy and self._copy.ends_with(event):
                    await self.finish()
                yield event
        except EngineFailure as failure:
            await self.settle(failure)
            raise
        await self.finish()

    async def finish(self) -> None:
        """The answer is whole: book it, and keep it if the cache is on."""
        await self.settle()
        copy, self._copy = self._copy, None
        if copy and (call := self.call):
            copy.add(self.reply.body)
            with suppress(LedgerError):
                await self._desk.change(lambda books: copy.keep(books, self.decision, call))

    async def close(self) -> None:
        """Cancels a stream that has not finished, and books what was seen of it."""
        if self.reply.events is not None:
            try:
                await self.reply.events.aclose()
            finally:
                await self.settle(asyncio.CancelledError())

    async def settle(self, error: BaseException | None = None) -> None:
        if not self._settled:
            self._settled = True
            failure = error if isinstance(error, EngineFailure) else None
            duration = (time.monotonic_ns() - self._started) // 1000
            ending = Ending(
                self.ticket, self.decision, self.attempt.reading, _outcome(error), duration, failure
            )
            self.call = await self._desk.settle(ending)


class Repeat(Answer):
    """A kept answer, given again. It was booked when it was found."""

    def __init__(self, desk: Desk, ticket: Ticket, decision: Decision, body: bytes) -> None:
        super().__init__(desk, ticket, decision)
        ticket.decision, self.call, self._settled = decision, decision.worst_case, True
        headers = {"x-route-cache": "hit", "x-route-cost": "0"}
        if ticket.request.stream:
            self.reply = Reply(headers=headers, events=_replay(body))
        else:
            self.reply = Reply(headers=headers, body=body)
        for observer in desk.on_booked:
            observer(decision.worst_case)


async def _replay(events: bytes) -> AsyncGenerator[bytes, None]:
    yield events


def _outcome(error: BaseException | None) -> Outcome:
    if error is None:
        return "ok"
    if isinstance(error, asyncio.CancelledError):
        return "cancelled"
    return "timeout" if isinstance(error, EngineFailure) and error.kind == "timeout" else "broken"


def _delay(error: BaseException | None) -> float:
    return getattr(error, "retry_after", None) or USUAL_RETRY_DELAY

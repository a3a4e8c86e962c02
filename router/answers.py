"""An answer on its way to the client. However it ends, it is settled exactly once."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress

from router.decide.reuse import Copy
from router.decide.settlement import Ending
from router.decide.ticket import Decision, Ticket
from router.desk import Desk
from router.dialects.endings import LAST_EVENTS
from router.engines import Attempt, Reply
from router.errors import EngineFailure, LedgerError
from router.types import Call, Outcome


class Answer:
    reply: Reply

    def __init__(
        self, desk: Desk, ticket: Ticket, decision: Decision, fingerprint: str | None = None
    ) -> None:
        self._desk, self.ticket, self.decision = desk, ticket, decision
        self.attempt = attempt_of(ticket, decision)
        self.call: Call | None = None
        """Its row in the ledger, once it is booked."""
        self._started = time.monotonic_ns()
        self._settled = False
        self._copy = Copy(fingerprint) if fingerprint else None

    @property
    def headers(self) -> Mapping[str, str]:
        return self.reply.headers

    async def events(self) -> AsyncGenerator[bytes]:
        """The stream, in the client's format. It raises EngineFailure if the engine breaks off."""
        assert self.reply.events
        last_event = LAST_EVENTS.get(self.ticket.request.format)
        try:
            async for events in self.reply.events:
                if self._copy:
                    self._copy.add(events)
                # No sooner, as a count may follow, and no later, so the next request meets the new total.
                if last_event and last_event.search(events):
                    await self.finish()
                yield events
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
                await self.settle(None if self.attempt.reading.counted else asyncio.CancelledError())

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


def attempt_of(ticket: Ticket, decision: Decision) -> Attempt:
    offer = decision.option.offer
    return Attempt(
        request=ticket.request,
        offer=offer,
        output_cap=decision.output_cap,
        prompt_tokens=decision.choice.size.likely,
        login=ticket.caller.login if offer.engine.billing == "subscription" else None,
        switched=decision.switched,
    )


async def _replay(events: bytes) -> AsyncGenerator[bytes]:
    yield events


def _outcome(error: BaseException | None) -> Outcome:
    if error is None:
        return "ok"
    if isinstance(error, asyncio.CancelledError):
        return "cancelled"
    return "timeout" if isinstance(error, EngineFailure) and error.kind == "timeout" else "broken"

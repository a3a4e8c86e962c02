"""The ledger, for an event loop: admits calls in turn, settles them, and keeps their leases alive."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf

from router.alerts import Courier
from router.booking import Books
from router.booking.keys import TeamKey, key_with_digest, team_key
from router.config.settings import Settings
from router.decide.admission import Terms, Wait, admit, decide
from router.decide.roster import Roster
from router.decide.settlement import Ending, settle
from router.decide.ticket import Decision, Ticket
from router.desk.clerk import Clerk, Errand
from router.desk.lines import Lines
from router.errors import BudgetRefusal, LedgerError, RouterError
from router.lineup import Lineup
from router.store.holds import LEASE
from router.store.ledger import open_ledger
from router.types import HOUR, SECOND, Call, Labels

LONGEST_WAIT = 30.0
"""Seconds that a call waits for other calls' holds."""
PAUSE_POLL = 0.5
RETRIES_WITHIN = 120.0
"""Seconds. Agents retry a request whose wait has run out, and each retry must not wait all over again."""
REFRESH_SECONDS = 1.0
TEND_SECONDS = LEASE / SECOND / 12

log = logging.getLogger("router.ledger")


class Desk:
    """Make it inside a running event loop, and `open` it."""

    def __init__(self, lineup: Lineup) -> None:
        self._lineup = lineup
        settings = lineup.roster.settings
        self._courier = Courier(settings.alerts)
        self._books = Books(open_ledger(settings), settings, lambda event: self._courier.send(event))
        self._clerk = Clerk(self._books)
        self._lines = Lines()
        self._live: set[str] = set()
        """The holds of this process's calls, until they are settled. Only the ledger's thread touches it."""
        self._renewed_at = self._trusted_from = self._pruned_at = 0
        self._gave_up: dict[Labels, float] = {}
        self._chores: list[asyncio.Task[None]] = []
        self.on_booked: list[Callable[[Call], None]] = []
        self.on_refused: list[Callable[[RouterError], None]] = []
        self.on_failover: list[Callable[[str, str], None]] = []
        """Each gets the engine that failed, and the one that is tried next."""
        self.closing = False
        """Once set, paused requests are refused instead of kept open."""

    @property
    def roster(self) -> Roster:
        return self._lineup.roster

    async def open(self) -> None:
        self._announce(*await self._clerk.ask(partial(self._tend, starting=True)))
        self._chores = [asyncio.create_task(self._keep_tending()), asyncio.create_task(self._keep_current())]

    async def close(self) -> None:
        for chore in self._chores:
            chore.cancel()
        await self._clerk.close()
        await asyncio.to_thread(self._courier.close)

    async def look[T](self, view: Callable[[Books], T]) -> T:
        """For quick reads only, since admissions wait meanwhile. It works while the ledger is locked."""
        return await self._clerk.ask(lambda: view(self._books), in_outage=lambda books, _: view(books))

    async def change[T](self, work: Callable[[Books], T]) -> T:
        return await self._clerk.ask(lambda: work(self._books))

    async def identify(self, digest: str) -> TeamKey | None:
        """The team key with this digest. One that was revoked or has expired raises Unauthorized."""

        def in_outage(books: Books, outage: LedgerError) -> TeamKey | None:
            key = key_with_digest(books.ledger, digest)
            if key is None and books is not self._books:
                raise outage
            return key

        return await self._clerk.ask(
            lambda: key_with_digest(self._books.ledger, digest), in_outage=in_outage, from_memory=True
        )

    def note_refusal(self, error: RouterError) -> None:
        for observer in self.on_refused:
            observer(error)

    async def admit(self, ticket: Ticket) -> Decision:
        """A decision whose hold is taken. Whoever gets it must `settle` it."""
        loop = asyncio.get_running_loop()
        labels, wait = ticket.caller.labels, ticket.caller.wait
        is_retry = wait and loop.time() < self._gave_up.get(labels, -inf) + RETRIES_WITHIN
        give_up_at = loop.time() + (0 if is_retry else wait / SECOND)
        while True:
            try:
                outcome = await self._try(ticket, Terms(may_wait=True, promised=self._lines.promised))
                decision = await self._queue(ticket, outcome) if isinstance(outcome, Wait) else outcome
                if ticket.decision and ticket.failures:
                    for observer in self.on_failover:
                        observer(ticket.decision.worst_case.engine, decision.worst_case.engine)
                if wait:
                    self._gave_up.pop(labels, None)
                ticket.decision = decision
                return decision
            except BudgetRefusal:
                if self.closing or loop.time() >= give_up_at:
                    if wait:
                        self._gave_up[labels] = loop.time()
                    raise
            await asyncio.sleep(PAUSE_POLL)
            # What failed before the pause has had time to recover.
            ticket.failures = {name: f for name, f in ticket.failures.items() if f.kind == "overflow"}

    async def settle(self, ending: Ending) -> Call | None:
        """None if the row is not known yet: in an outage it is booked when the ledger recovers."""

        def work() -> Call | None:
            self._live.discard(ending.decision.worst_case.id)
            return settle(self._books, self.roster, ending)

        try:
            call = await self._clerk.ask(work, must_happen=True, unwanted=self._announce)
        except LedgerError:
            return None
        self._announce(call)
        return call

    def _announce(self, *calls: Call | None) -> None:
        self._lines.wake()
        for call in filter(None, calls):
            for observer in self.on_booked:
                observer(call)

    async def _queue(self, ticket: Ticket, wait: Wait) -> Decision:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + LONGEST_WAIT
        ticket.queued = True
        try:
            async with self._lines.first_in(wait.bucket, wait.amount, deadline) as is_first:
                while is_first and loop.time() < deadline:
                    outcome = await self._try(ticket, Terms(may_wait=True))
                    if isinstance(outcome, Decision):
                        return outcome
                    await self._lines.next_chance()
            outcome = await self._try(ticket, Terms())
            assert isinstance(outcome, Decision)
            return outcome
        finally:
            ticket.queued = False

    async def _try(self, ticket: Ticket, terms: Terms) -> Decision | Wait:
        taken: list[str] = []

        def work() -> Decision | Wait:
            self._live.difference_update(taken)
            outcome = admit(self._books, self.roster, ticket, terms)
            if isinstance(outcome, Decision) and outcome.held:
                self._live.add(outcome.worst_case.id)
                taken.append(outcome.worst_case.id)
            return outcome

        def give_back(_: object = None) -> None:
            for call_id in taken:
                self._clerk.send(Errand(partial(self._release, call_id), must_happen=True))

        outages: list[LedgerError] = []

        def free_only(books: Books, outage: LedgerError) -> Decision:
            outages.append(outage)
            key = ticket.caller.labels.key
            if key and books is not self._books and team_key(books.ledger, key) is None:
                raise outage
            return decide(books, self.roster, ticket, Terms(outage=outage))

        try:
            return await self._clerk.ask(work, in_outage=free_only, from_memory=True, unwanted=give_back)
        except LedgerError as outage:
            outages.append(outage)
            raise
        finally:
            # A commit that was cut off may have gone through.
            if outages:
                give_back()

    def _release(self, call_id: str) -> None:
        self._live.discard(call_id)
        self._books.release(call_id)

    async def _keep_current(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            try:
                await asyncio.to_thread(self._lineup.refresh)
                if self.roster.settings is not self._books.settings:
                    await self._adopt(self.roster.settings)
            except LedgerError:
                pass
            except Exception:
                log.exception("The settings could not be brought up to date")

    async def _adopt(self, settings: Settings) -> None:
        earlier = self._books.settings
        await self.look(lambda books: books.use(settings))
        if settings.ledger_url != earlier.ledger_url:
            log.warning(
                "Restart the proxy to use the new `ledger`; it keeps %s", self._books.ledger.database.name
            )
        if settings.alerts != earlier.alerts:
            retired, self._courier = self._courier, Courier(settings.alerts)
            await asyncio.to_thread(retired.close)

    async def _keep_tending(self) -> None:
        while True:
            await asyncio.sleep(TEND_SECONDS)
            recently = asyncio.get_running_loop().time() - RETRIES_WITHIN
            self._gave_up = {labels: at for labels, at in self._gave_up.items() if at > recently}
            # The clerk logs whatever goes wrong, and leases must go on being renewed.
            with suppress(Exception):
                self._announce(*await self._clerk.ask(self._tend))

    def _tend(self, *, starting: bool = False) -> list[Call]:
        """Gives the calls that it booked as lost."""
        books, now = self._books, self._books.ledger.now
        books.ledger.holds.renew(self._live, now)
        # After an outage every lease looks run out, so the other processes get time to renew theirs.
        if not starting and now - self._renewed_at > LEASE // 2:
            self._trusted_from = now + LEASE // 4
        self._renewed_at = now
        lost = books.book_lost(self._live, expired_too=now >= self._trusted_from)
        books.notice(Labels())
        if now - self._pruned_at > HOUR:
            books.ledger.conversations.prune(now)
            self._pruned_at = now
        return lost

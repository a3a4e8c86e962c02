"""Runs the jobs that are ready. Every proxy process has one."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from functools import partial
from typing import Self

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_fixed

from router.booking import Books
from router.booking.owners import this_process
from router.decide.plain import plain_request, text_of_answer
from router.decide.ticket import Ticket
from router.errors import LedgerError, RouterError
from router.gateway import Gateway
from router.jobs.claims import Claim, Result, claim, conclude, recover
from router.jobs.queue import tidy
from router.store.answers import Answers
from router.store.holds import LEASE
from router.store.jobs import Jobs
from router.types import SECOND, Micros

AT_ONCE = 4
WEIGHED_AT_ONCE = 10
"""In one transaction, which requests have to wait for."""
POLL_SECONDS = 1.0
RECHECK_SECONDS = 10.0
"""How often waiting jobs are weighed again when nothing has changed but the time."""
TEND_SECONDS = LEASE / SECOND / 6
REST_AFTER_CHANGE, REST_OTHERWISE = 10, 200
"""A round of the queue is followed by a rest this many times as long, so that a long queue costs little."""
LONGEST_REST = 120.0
LAST_TRIES = 20
"""At storing a result, once the proxy is stopping."""

log = logging.getLogger("router.jobs")


class Runner:
    """Use it with `async with`. On the way out it lets the jobs in flight finish."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._desk = gateway, gateway.desk
        self._id = os.urandom(8).hex()
        self._in_hand: set[str] = set()
        """Being claimed, run or concluded."""
        self._runs: set[asyncio.Task[None]] = set()
        self._woken = asyncio.Event()
        self._stopping = False
        self._tended_at: Micros | None = None
        self._trusted_from: Micros = 0

    def wake(self) -> None:
        self._woken.set()

    async def __aenter__(self) -> Self:
        with suppress(LedgerError):
            await self._desk.change(self._tend)
        self._watching = asyncio.create_task(self._keep_watching())
        self._tending = asyncio.create_task(self._keep_tending())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stopping = True
        self.wake()
        await self._watching
        await asyncio.gather(*self._runs)
        self._tending.cancel()
        with suppress(LedgerError):
            await self._desk.change(partial(self._tend, lease=0))

    async def _keep_watching(self) -> None:
        seen: object = None
        ended, took = 0.0, 0.0
        while not self._stopping:
            woken = self._woken.is_set()
            self._woken.clear()
            try:
                pulse = await self._desk.look(lambda books: Jobs(books.ledger.database).pulse())
                if woken or (pulse, self._desk.roster) != seen:
                    seen, rest = None, min(LONGEST_REST, REST_AFTER_CHANGE * took)
                else:
                    rest = max(RECHECK_SECONDS, min(LONGEST_REST, REST_OTHERWISE * took))
                if pulse.newest_waiting and time.monotonic() >= ended + rest:
                    roster = self._desk.roster
                    took = await self._round()
                    seen, ended = (pulse, roster), time.monotonic()
            except LedgerError:
                seen = None
            except Exception:
                log.exception("The queue of jobs could not be read")
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._woken.wait()

    async def _round(self) -> float:
        """Give every waiting job a chance. Returns the seconds spent on those that must wait on."""
        waiting = await self._desk.look(lambda books: Jobs(books.ledger.database).waiting_ids())
        place, wasted = 0, 0.0
        while place < len(waiting):
            while len(self._runs) >= AT_ONCE:
                await asyncio.wait(self._runs, return_when=asyncio.FIRST_COMPLETED)
            if self._stopping or self._desk.closing:
                break
            some, began = waiting[place : place + WEIGHED_AT_ONCE], time.monotonic()
            if claimed := await self._claim_one([job_id for job_id in some if job_id not in self._in_hand]):
                run = asyncio.create_task(self._run(claimed))
                self._runs.add(run)
                run.add_done_callback(self._runs.discard)
                place += some.index(claimed.job.id) + 1
            else:
                place, wasted = place + len(some), wasted + time.monotonic() - began
        return wasted

    async def _claim_one(self, job_ids: list[str]) -> Claim | None:
        def first_ready(books: Books) -> Claim | None:
            if books.ledger.now - (self._tended_at or 0) > LEASE // 2:
                # Or the others would take this proxy for dead, and its new job for lost.
                self._tend(books)
            claims = (claim(books, self._desk.roster, job_id, self._id) for job_id in job_ids)
            return next(filter(None, claims), None)

        self._in_hand.update(job_ids)
        claimed = None
        try:
            claimed = await self._desk.change(first_ready)
        finally:
            self._in_hand -= {job_id for job_id in job_ids if not claimed or job_id != claimed.job.id}
        return claimed

    async def _run(self, claimed: Claim) -> None:
        def is_time_to_leave(state: RetryCallState) -> bool:
            return self._stopping and state.attempt_number >= LAST_TRIES

        job_id, result = claimed.job.id, await self._send(claimed)
        # The answer is paid for, so it is held through an outage.
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(LedgerError),
            wait=wait_fixed(0.5),
            stop=is_time_to_leave,
            reraise=True,
        )
        try:
            await retrying(self._desk.change, lambda books: conclude(books, job_id, self._id, result))
        except LedgerError as outage:
            # It stays in hand, so that it is never taken for one that was not sent.
            log.error("The result of %s could not be stored. %s", job_id, outage)
            return
        self._in_hand.discard(job_id)
        self.wake()

    async def _send(self, claimed: Claim) -> Result:
        job, task = claimed
        assert job.option
        # Asked for by name, it gets that engine or a refusal, whatever has changed since its claim.
        offer = next((o.offer for o in self._desk.roster.options if o.name == job.option), None)
        request = plain_request(task, job.option, offer, output_cap=job.output_cap)
        ticket = Ticket(request=request, caller=job.caller, assessment=job.assessment, size=job.size)
        ticket.reason = f"{job.id} waited until the budget allowed {job.option}"
        text, error = None, None
        try:
            text = text_of_answer(request.format, (await self._gateway.serve(ticket)).reply.body)
        except RouterError as refusal:
            error = refusal
        except Exception:
            log.exception("%s failed", job.id)
            error = RouterError("budget-router failed on this job; its log has the details.")
        return Result(ticket.decision.worst_case.id if ticket.decision else None, text, error)

    async def _keep_tending(self) -> None:
        while True:
            await asyncio.sleep(TEND_SECONDS)
            with suppress(LedgerError):
                await self._desk.change(self._tend)

    def _tend(self, books: Books, lease: Micros = LEASE) -> None:
        ledger, now = books.ledger, books.ledger.now
        Jobs(ledger.database).note_runner(self._id, this_process(), now + lease, now)
        # After an outage every lease looks run out, so the other proxies get time to renew theirs.
        if self._tended_at and now - self._tended_at > LEASE // 2:
            self._trusted_from = now + LEASE // 2
        self._tended_at = now
        recover(books, self._id, self._in_hand, others_too=now >= self._trusted_from)
        tidy(books)
        if Answers(ledger.database).delete_expired(now):
            ledger.scrub()

"""What a job's owner can do: queue it, look at it, and cancel it. And how long it is kept."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from router.booking import Books
from router.booking.owners import is_dead
from router.budget.windows import format_duration, iso
from router.decide.admission import preview
from router.decide.plain import plain_request
from router.decide.roster import Roster
from router.decide.ticket import Ticket, open_ticket
from router.errors import BadRequest, BudgetRefusal, Busy, NoEngine, NotFound, TooLarge
from router.jobs.readiness import readiness
from router.pricing.money import to_usd
from router.store.calls import new_id
from router.store.jobs import Job, Jobs, State
from router.types import DAY, Caller

MOST_TASK_BYTES = 4 * 2**20
MOST_WAITING = 1000
"""For each key."""
LONGEST_WAIT = 35 * DAY
"""A monthly budget resets within it."""
KEPT_FOR = 7 * DAY
OPENING_BYTES = 120
USUAL_PAGE, LONGEST_PAGE = 50, 1000
_TIDIED_AT_ONCE = 200


class TooLate(BadRequest):
    status = 409
    code = "job_not_waiting"
    exit_status = 1


def job_ticket(task: str, model: str, output_cap: int | None, caller: Caller) -> Ticket:
    if not task.strip():
        raise BadRequest("The task is empty; say what is to be done.")
    if len(task.encode()) > MOST_TASK_BYTES:
        raise TooLarge(f"A job's task is at most {MOST_TASK_BYTES // 2**20} MB; split it, or run it now.")
    # A subscription's login is never stored, and a job waits in the queue rather than in the gateway.
    return open_ticket(
        plain_request(task, model, None, output_cap=output_cap), replace(caller, login=None, wait=0)
    )


def submit(books: Books, roster: Roster, ticket: Ticket, task: str) -> Job:
    """A task that no budget would ever let run is refused now."""
    jobs, now = Jobs(books.ledger.database), books.ledger.now
    with suppress(BudgetRefusal, Busy, NoEngine):
        preview(books, roster, ticket)
    if jobs.count_waiting(ticket.caller.labels.key) >= MOST_WAITING:
        raise Busy(
            f"{MOST_WAITING:,} jobs are waiting already, which is the limit; cancel some, or let them run.",
            retry_after=60,
        )
    job = Job(
        id=new_id("job", now),
        created_at=now,
        expires_at=now + LONGEST_WAIT,
        caller=ticket.caller,
        model=ticket.request.model,
        output_cap=ticket.request.output_cap,
        assessment=ticket.assessment,
        size=ticket.size,
    )
    job.option, job.reason = readiness(books, roster, job)
    books.enter(ticket.caller)
    jobs.add(job, task.encode())
    return job


def receipt(books: Books, job: Job) -> dict[str, Any]:
    return job_json(job) | {"proxy_running": bool(live_runners(books))}


def find(books: Books, job_id: str, key: str | None) -> Job:
    """To a team key, another's job is one that does not exist."""
    job = Jobs(books.ledger.database).get(job_id) if job_id.isascii() and job_id.isprintable() else None
    if job is None or key not in (None, job.caller.labels.key):
        raise NotFound(
            f"There is no job {job_id[:80]!r}; check its id. "
            f"A job is deleted {format_duration(KEPT_FOR)} after it ends."
        )
    return job


def cancel(books: Books, job_id: str, key: str | None) -> Job:
    job = find(books, job_id, key)
    if job.state == "running":
        raise TooLate(f"{job.id} is running, and its engine charges for it either way; wait for its answer.")
    if job.state in ("done", "failed"):
        raise TooLate(f"{job.id} has ended ({job.state}), so there is nothing to cancel.")
    if job.state == "waiting":
        end(books, job, "cancelled", None)
        Jobs(books.ledger.database).delete_texts(job.id)
        books.ledger.scrub()
    return job


def end(books: Books, job: Job, state: State, reason: str | None) -> None:
    now = books.ledger.now
    job.state, job.reason, job.ended_at, job.expires_at = state, reason, now, now + KEPT_FOR
    Jobs(books.ledger.database).save(job)


def tidy(books: Books) -> bool:
    """Give up jobs that have waited too long, and delete those that are due. True if there may be more."""
    jobs = Jobs(books.ledger.database)
    expired = jobs.expired(books.ledger.now, _TIDIED_AT_ONCE)
    for job in expired:
        if job.state == "waiting":
            why = job.reason or "No proxy ran it."
            end(books, job, "failed", f"It was given up after {format_duration(LONGEST_WAIT)}. {why}")
        else:
            jobs.delete(job.id)
            books.ledger.scrub()
    return len(expired) == _TIDIED_AT_ONCE


def live_runners(books: Books) -> set[str]:
    runners = Jobs(books.ledger.database).runners(books.ledger.now)
    return {runner for runner, process in runners.items() if not is_dead(process)}


def listed(books: Books, key: str | None, before: str | None, limit: int) -> dict[str, Any]:
    """The newest first, each with the opening of its task."""
    jobs = Jobs(books.ledger.database)
    newest = jobs.newest(key, before, limit + 1)
    openings = jobs.openings([job.id for job in newest], OPENING_BYTES)
    return {
        "object": "list",
        "data": [job_json(job) | {"opening": openings.get(job.id)} for job in newest[:limit]],
        "has_more": len(newest) > limit,
        "proxy_running": bool(live_runners(books)),
    }


def shown(books: Books, job_id: str, key: str | None) -> dict[str, Any]:
    job = find(books, job_id, key)
    task, answer = Jobs(books.ledger.database).texts(job.id)
    return job_json(job) | {"task": task, "answer": answer}


def job_json(job: Job) -> dict[str, Any]:
    labels = job.caller.labels
    engine, _, model = (job.option or "").partition("/")
    return {
        "id": job.id,
        "status": job.state,
        "reason": job.reason,
        "engine": engine or None,
        "model": model or None,
        "task_type": job.assessment.task_type,
        "session_id": labels.session,
        "project": labels.project,
        "wave": labels.wave,
        "agent": labels.agent,
        "key": labels.key,
        "created_at": iso(job.created_at),
        "ended_at": job.ended_at and iso(job.ended_at),
        "expires_at": iso(job.expires_at),
        "call": job.call,
        "cost_usd": None if job.cost is None else to_usd(job.cost),
    }

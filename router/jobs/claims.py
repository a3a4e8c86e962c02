"""A job's turn on a proxy.

A claim is committed before anything is sent, and only the claimant, who knows that nothing was charged, ever
puts a job back. So a job whose proxy vanishes fails, and none is paid for twice.
"""

from collections.abc import Collection
from typing import NamedTuple

from router.booking import Books
from router.decide.roster import Roster
from router.errors import EngineFailure, RouterError, Unauthorized
from router.jobs.queue import LONGEST_WAIT, end, live_runners
from router.jobs.readiness import readiness
from router.store.jobs import Job, Jobs
from router.types import HOUR, SECOND

MOST_FAILURES = 10
FIRST_RETRY, LONGEST_RETRY = 30 * SECOND, HOUR


class Claim(NamedTuple):
    job: Job
    task: str


class Result(NamedTuple):
    call: str | None
    """None if it was never admitted."""
    answer: str | None = None
    error: RouterError | None = None


def claim(books: Books, roster: Roster, job_id: str, runner: str) -> Claim | None:
    """Take the job if it may run now. If not, note what it is waiting for."""
    jobs, now = Jobs(books.ledger.database), books.ledger.now
    job = jobs.get(job_id)
    if job is None or job.state != "waiting" or not job.not_before <= now < job.expires_at:
        return None
    try:
        option, obstacle = readiness(books, roster, job)
    except Unauthorized as refusal:
        end(books, job, "failed", str(refusal))
        return None
    if obstacle:
        if (job.option, job.reason) != (option, obstacle):
            job.option, job.reason = option, obstacle
            jobs.save(job)
        return None
    job.state, job.runner, job.option, job.reason = "running", runner, option, None
    jobs.save(job)
    return Claim(job, jobs.texts(job.id)[0] or "")


def conclude(books: Books, job_id: str, runner: str, result: Result) -> None:
    """Doing it twice changes nothing. It also corrects a job that was failed while its proxy was frozen."""
    jobs = Jobs(books.ledger.database)
    job = jobs.get(job_id)
    if job is None or job.runner != runner:
        return
    call = books.ledger.calls.get(result.call) if result.call else None
    job.runner, job.call, job.cost = None, result.call, call.cost if call else None
    error = result.error
    if error is None:
        jobs.put_answer(job.id, (result.answer or "").encode(errors="replace"))
        end(books, job, "done", None)
    elif result.call is None:
        _put_back(books, job, str(error), wait=SECOND)
    elif call is None or call.outcome != "error":
        end(
            books,
            job,
            "failed",
            f"{str(error).rstrip('.')}. It may have been charged, so it is not sent again.",
        )
    elif job.failures + 1 >= MOST_FAILURES or _is_hopeless(error):
        end(books, job, "failed", str(error))
    else:
        job.failures += 1
        _put_back(books, job, str(error), wait=min(LONGEST_RETRY, FIRST_RETRY << job.failures - 1))


def recover(books: Books, runner: str, in_hand: Collection[str], *, others_too: bool) -> None:
    """Deal with the running jobs that nobody is running."""
    running = Jobs(books.ledger.database).running()
    live = live_runners(books) if running else set()
    for job in running:
        if job.runner == runner:
            if job.id not in in_hand:
                # Its claim went through, but word of that was lost with the connection.
                _put_back(books, job, None, wait=0)
        elif others_too and job.runner not in live:
            reason = "Its proxy stopped while it ran. It may have been charged, so it is not sent again."
            end(books, job, "failed", reason)


def _put_back(books: Books, job: Job, reason: str | None, *, wait: int) -> None:
    job.state, job.runner, job.reason, job.not_before = "waiting", None, reason, books.ledger.now + wait
    job.ended_at, job.expires_at = None, job.created_at + LONGEST_WAIT
    Jobs(books.ledger.database).save(job)


def _is_hopeless(error: RouterError) -> bool:
    if isinstance(error, EngineFailure):
        return error.kind in ("client", "unfit", "overflow")
    return error.status == 400

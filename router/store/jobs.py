"""Deferred jobs, their text, and the proxies that are up to run them."""

from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from router.pricing.sizing import Size
from router.store.database import Database
from router.types import Assessment, Caller, Micros, Nanos

State = Literal["waiting", "running", "done", "failed", "cancelled"]


class Job(Struct, kw_only=True):
    """All but its text, which is not needed to tell whether it may run."""

    id: str
    state: State = "waiting"
    created_at: Micros
    expires_at: Micros
    """When it is given up if it still waits, or deleted if it has ended."""
    ended_at: Micros | None = None
    caller: Caller
    model: str
    output_cap: int | None
    assessment: Assessment
    size: Size
    option: str | None = None
    """The ENGINE/model that it deserves, or that ran it."""
    reason: str | None = None
    """Why it waits, or why it failed."""
    runner: str | None = None
    """The proxy that has claimed it."""
    failures: int = 0
    not_before: Micros = 0
    call: str | None = None
    cost: Nanos | None = None


class Pulse(NamedTuple):
    """One cheap look at whether there is anything to do."""

    newest_waiting: str | None
    latest_event: Micros | None
    """It moves when a budget or the mode is changed."""


_decode = msgspec.json.Decoder(Job).decode


class Jobs:
    """Where a method takes a `key`, None stands for the owner, who sees all."""

    def __init__(self, database: Database) -> None:
        self._execute, self._write = database.execute, database.write

    def add(self, job: Job, task: bytes) -> None:
        row = job.id, job.caller.labels.key, job.state, job.expires_at, _encode(job)
        self._write("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", row)
        self._write("INSERT INTO job_texts VALUES (?, ?, NULL)", (job.id, task))

    def save(self, job: Job) -> None:
        sql = "UPDATE jobs SET state = ?, expires_at = ?, details = ? WHERE id = ?"
        self._write(sql, (job.state, job.expires_at, _encode(job), job.id))

    def get(self, job_id: str) -> Job | None:
        return next(iter(self._where("id = ?", job_id)), None)

    def newest(self, key: str | None, before: str | None, limit: int) -> list[Job]:
        tests = {test: value for test, value in (("key = ?", key), ("id < ?", before)) if value}
        where = " AND ".join(tests) or "TRUE"
        return self._where(f"{where} ORDER BY id DESC LIMIT ?", *tests.values(), limit)

    def running(self) -> list[Job]:
        return self._where("state = 'running'")

    def expired(self, now: Micros, limit: int) -> list[Job]:
        """Of those that are not running."""
        return self._where("expires_at <= ? AND state <> 'running' LIMIT ?", now, limit)

    def waiting_ids(self) -> list[str]:
        """The keys take turns, and each one's oldest is first."""
        sql = """SELECT id FROM jobs WHERE state = 'waiting'
                 ORDER BY ROW_NUMBER() OVER (PARTITION BY key ORDER BY id), id"""
        return [job_id for [job_id] in self._execute(sql).fetchall()]

    def count_waiting(self, key: str | None) -> int:
        sql = "SELECT COUNT(*) FROM jobs WHERE state = 'waiting' AND COALESCE(key, '') = ?"
        count: int = self._execute(sql, (key or "",)).fetchone()[0]
        return count

    def pulse(self) -> Pulse:
        sql = "SELECT (SELECT MAX(id) FROM jobs WHERE state = 'waiting'), (SELECT MAX(at) FROM events)"
        return Pulse(*self._execute(sql).fetchone())

    def texts(self, job_id: str) -> tuple[str | None, str | None]:
        """The task and the answer."""
        row = self._execute("SELECT task, answer FROM job_texts WHERE id = ?", (job_id,)).fetchone()
        task, answer = (None if text is None else bytes(text).decode() for text in row or (None, None))
        return task, answer

    def openings(self, job_ids: list[str], length: int) -> dict[str, str]:
        """How each task begins."""
        marks = ", ".join("?" * len(job_ids)) or "NULL"
        sql = f"SELECT id, SUBSTR(task, 1, {length}) FROM job_texts WHERE id IN ({marks})"
        rows = self._execute(sql, job_ids).fetchall()
        return {job_id: bytes(text).decode(errors="ignore") for job_id, text in rows}

    def put_answer(self, job_id: str, answer: bytes) -> None:
        self._write("UPDATE job_texts SET answer = ? WHERE id = ?", (answer, job_id))

    def delete_texts(self, job_id: str) -> None:
        self._write("DELETE FROM job_texts WHERE id = ?", (job_id,))

    def delete(self, job_id: str) -> None:
        self.delete_texts(job_id)
        self._write("DELETE FROM jobs WHERE id = ?", (job_id,))

    def note_runner(self, runner: str, process: str, expires_at: Micros, now: Micros) -> None:
        self._write("DELETE FROM job_runners WHERE id = ? OR expires_at <= ?", (runner, now))
        self._write("INSERT INTO job_runners VALUES (?, ?, ?)", (runner, process, expires_at))

    def runners(self, now: Micros) -> dict[str, str]:
        """The process of each whose lease still runs."""
        return dict(
            self._execute("SELECT id, process FROM job_runners WHERE expires_at > ?", (now,)).fetchall()
        )

    def _where(self, condition: str, *values: object) -> list[Job]:
        rows = self._execute(f"SELECT details FROM jobs WHERE {condition}", values).fetchall()
        return [_decode(details) for [details] in rows]


def _encode(job: Job) -> str:
    return msgspec.json.encode(job).decode()

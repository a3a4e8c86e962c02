"""How many calls a second one shared budget admits, and whether history slows that.

A call is admitted and settled through the proxy's own desk, with no HTTP and no provider.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import uvloop
import yaml

from router.config.settings import load_settings
from router.decide.settlement import Ending
from router.decide.ticket import open_ticket, task_request
from router.desk import Desk
from router.lineup import Lineup
from router.store.ledger import open_ledger
from router.store.scopes import labelled
from router.types import DAY, Caller, Labels, Reading, Usage
from tests.postgres import running_postgres

PAGE = Path(__file__).parents[2] / "docs" / "teams.md"
SESSIONS, ACTIVE_SESSIONS = 10_000, 200
SETTINGS = {
    "engines": {"PNC": {"model": "anthropic/claude-sonnet-5-6", "api_key_env": "BENCHMARK_KEY"}},
    "budgets": {
        "spend": {"usd": 100_000, "window": "7d"},
        "window": {"output_tokens": 10**10, "window": "5h"},
        "weekly": {"output_tokens": 10**10, "window": "7d"},
        "each_session": {"usd": 1000, "per": "session"},
    },
}
# Over eight days, so that calls keep ageing out of every window.
HISTORY = f"""
    WITH RECURSIVE numbers (n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    INSERT INTO calls (id, at, engine, model, billing, outcome, session, input_tokens, output_tokens,
        cache_read_tokens, cache_create_tokens, cache_create_long_tokens, cost, list_cost, cache_saving,
        estimated)
    SELECT 'old' || n, ? + n * ?, 'PNC', 'model', 'paid', 'ok', 'session' || (n % {SESSIONS}), 100, 100,
        0, 0, 0, 1000000, 1000000, 0, false
    FROM numbers
"""


class Run(NamedTuple):
    calls: int
    seconds: float
    cpu: float
    median: float


async def drive(environ, at_once, seconds, start):
    desk, numbers, took = Desk(Lineup(environ=environ)), itertools.count(), []
    request = task_request("Hello", "PNC")
    reading = Reading(billable=True, counted=True, usage=(Usage(input=100, output=100),))

    async def call():
        labels = Labels(session=f"session{next(numbers) % ACTIVE_SESSIONS}")
        ticket, began = open_ticket(request, Caller(labels=labels, task="chat")), time.perf_counter()
        booked = await desk.settle(Ending(ticket, await desk.admit(ticket), reading, "ok", 1000))
        assert booked.cost
        took.append(time.perf_counter() - began)

    async def keep_calling():
        while time.perf_counter() < began + seconds:
            await call()

    await desk.open()
    # A budget's first call counts its rows once. What is measured is every call after that.
    await asyncio.gather(*(call() for _ in range(ACTIVE_SESSIONS)))
    took.clear()
    await asyncio.to_thread(start.wait)
    began, cpu = time.perf_counter(), time.process_time()
    await asyncio.gather(*(keep_calling() for _ in range(at_once)))
    run = Run(len(took), time.perf_counter() - began, time.process_time() - cpu, statistics.median(took))
    await desk.close()
    return run


def work(*arguments):
    return uvloop.run(drive(*arguments))


@contextmanager
def new_ledger(url, rows):
    with tempfile.TemporaryDirectory() as home:
        Path(home, "engines.yaml").write_text(yaml.safe_dump(SETTINGS | {"ledger": url}))
        environ = {"ROUTER_HOME": home, "BENCHMARK_KEY": "unused"}
        if rows:
            with (
                closing(open_ledger(load_settings(environ=environ))) as ledger,
                ledger.transaction(write=True),
            ):
                ledger.database.execute(HISTORY, (rows, ledger.now - 8 * DAY, 8 * DAY // rows))
                for number in range(SESSIONS):
                    ledger.meters.read(labelled("session", f"session{number}"), None, 0, ledger.now)
        yield environ


def measure(environ, workers, at_once, seconds):
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(workers, context) as pool:
        start = manager.Barrier(workers)
        running = [pool.submit(work, environ, at_once, seconds, start) for _ in range(workers)]
        runs = [each.result() for each in running]
    calls = sum(run.calls for run in runs)
    return (
        f"{calls / max(run.seconds for run in runs):,.0f}",
        f"{statistics.median(run.median for run in runs) * 1000:.2f}",
        f"{sum(run.cpu for run in runs) / calls * 1000:.2f}",
    )


def table(rows, seconds):
    yield "| Ledger | Earlier calls | Processes | Calls at once | Calls a second | Median ms | CPU ms each |"
    yield "|---|--:|--:|--:|--:|--:|--:|"
    with running_postgres(durable=True) as server:
        for name, history in itertools.product(("SQLite", "PostgreSQL"), (0, rows)):
            with (
                server.new_database() as url,
                new_ledger(url if name != "SQLite" else None, history) as environ,
            ):
                for workers, at_once in ((1, 1), (1, 64), (2, 64)) if history else ((1, 1), (1, 64)):
                    figures = measure(environ, workers, at_once, seconds)
                    cells = name, f"{history:,}", workers, workers * at_once, *figures
                    yield f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the length of the long history")
    parser.add_argument("--seconds", type=float, default=4, help="for each line")
    parser.add_argument("--write", action="store_true", help="put the table in docs/teams.md")
    options, lines, load = parser.parse_args(), [], os.getloadavg()[0]
    for line in table(options.rows, options.seconds):
        print(line, flush=True)
        lines.append(line)
    lines += [
        "",
        f"Measured on {os.cpu_count()} cores ({os.uname().machine}), at a load of {load:.1f}.",
    ]
    print(lines[-1])
    if options.write:
        text = "\n".join(lines)
        PAGE.write_text(
            re.sub(r"(?s)(?<=<!-- admission -->\n).*?(?=<!-- end -->)", f"{text}\n", PAGE.read_text())
        )

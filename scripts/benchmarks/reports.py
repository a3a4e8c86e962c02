"""Imports a month of a million calls, and times the reports, the advice and the export over it.

scripts/bench reports [--calls N] [--sessions N] [--home FOLDER]

Each figure is a whole run of the command in a new process, the start of Python included.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from router.reports.totals import DIMENSIONS

DAY = 86_400
ENGINES = ("PNC", "PNC", "PNC", "PNK", "PNX", "PNG", "PNO")
TASKS = ("coding", "coding", "review", "research", "classification", "summarization", "general")
ROLES = ("explore", "builder", "tester", "reviewer", "planner")
DASHBOARD = """
from router.config.settings import load_settings
from router.reports.queries import select
from router.store.ledger import open_ledger

with select(open_ledger(load_settings()), days=30) as calls:
    calls.by("day", "engine"), calls.recent(20)
    for label in ("project", "session", "agent"):
        calls.by(label, limit=5)
"""


def write_log(file, calls, sessions):
    """Fifty sessions run at a time."""
    chance, start = random.Random(1), time.time() - 29 * DAY
    with file.open("w") as log:
        for number in range(calls):
            session = number * sessions // calls + chance.randrange(50 if sessions < calls else 1)
            row = {
                "timestamp": round(start + number * 29 * DAY / calls, 6),
                "engine": ENGINES[session % len(ENGINES)],
                "task_type": chance.choice(TASKS),
                "session_id": f"{session * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}",
                "project": f"project-{session % 20}",
                "wave": f"wave-{session % 6}",
                "agent": f"{chance.choice(ROLES)}-{chance.randrange(10)}",
                "key": f"key-{session % 3}",
                "input_tokens": chance.randrange(8000),
                "output_tokens": chance.randrange(2000),
                "cache_read_tokens": chance.choice((0, chance.randrange(150_000))),
                "cache_create_tokens": chance.randrange(4000),
            }
            print(json.dumps(row), file=log)


def measure(title, *arguments):
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as process:
        _, status, used = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{title} failed")
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    seconds = f"{used.ru_utime + used.ru_stime:7.2f} {time.perf_counter() - start:7.2f}"
    print(f"{title:<34} {seconds} {megabytes:7.0f}", flush=True)


def route(*arguments):
    title = " ".join(Path(word).name for word in arguments)
    measure(title, "-m", "router", *arguments)


@click.command()
@click.option("--calls", default=1_000_000)
@click.option("--sessions", default=20_000)
@click.option("--home", type=Path, help="Keep the ledger here, and use it again if it is there.")
def main(calls, sessions, home):
    with tempfile.TemporaryDirectory() as scratch:
        home, log = home or Path(scratch, "home"), Path(scratch, "usage.jsonl")
        os.environ.update(ROUTER_HOME=str(home), ROUTER_CONFIG="")
        print(f"{f'{calls:,} calls, {sessions:,} sessions':<34} {'CPU s':>7} {'wall s':>7} {'peak MB':>7}")
        if not home.exists():
            write_log(log, calls, sessions)
            route("import", str(log))
        for dimension in DIMENSIONS:
            route("report", "30", "--by", dimension)
        route("report", "30", "--key", "key-1")
        route("report", "--session", "9e3779b97f4a7c15f39")
        route("advise")
        measure("the dashboard's queries", "-c", DASHBOARD)
        route("status")
        route("export")
        route("export", "--format", "csv")

"""Times the dashboard and the Python API over a million calls, and what watching costs the proxy.

scripts/bench dashboard [--calls N] [--home FOLDER]

`--home` takes a folder that `scripts/bench reports` has kept, and adds some free calls to it.
"""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import httpx
import psutil

from router import Router
from router.config.settings import load_settings
from router.server.call_log import call_log
from router.server.metrics import Tally
from router.store.calls import from_row
from router.store.ledger import open_ledger
from scripts.benchmarks.reports import write_log

KEY = "sk-route-benchmark"
ROUTE = (sys.executable, "-m", "router")
SETTINGS = """budgets:
  spend: {usd: 1000000, window: 7d}
  window: {output_tokens: 100b, window: 5h}
  weekly: {output_tokens: 100b, window: 7d}
"""
VIEWS = ("present", "spending?days=30", "advice", "spending?days=7", "spending?days=1")


@contextmanager
def proxy():
    with ExitStack() as stack:
        process = subprocess.Popen([*ROUTE, "serve", "--port", "0"], stdout=subprocess.PIPE, text=True)
        stack.enter_context(process)
        stack.callback(process.terminate)
        url = process.stdout.readline().split()[-1]
        client = httpx.Client(base_url=url, headers={"x-route-key": KEY}, timeout=120, trust_env=False)
        yield stack.enter_context(client), psutil.Process(process.pid)


def time_views():
    """A decision takes the event loop and the ledger's thread, as a call's admission does."""
    print(f"{'First request to a new proxy':<32} {'CPU ms':>8} {'wall ms':>8} {'slowest decision':>17}")
    with proxy() as (http, process), ThreadPoolExecutor(1) as pool:

        def seconds(method, path, **options):
            start = time.perf_counter()
            http.request(method, path, **options).raise_for_status()
            return time.perf_counter() - start

        def decide():
            return seconds("POST", "/v1/route", json={"task": "review this diff"})

        decide()
        for path in ("/", *(f"/dashboard/{view}" for view in VIEWS), "/metrics"):
            before, waits = sum(process.cpu_times()[:2]), []
            view = pool.submit(seconds, "GET", path)
            while not waits or not view.done():
                waits.append(decide())
                time.sleep(0.02)
            used = sum(process.cpu_times()[:2]) - before
            print(f"{path:<32} {used * 1e3:8.0f} {view.result() * 1e3:8.0f} {max(waits) * 1e3:14.0f} ms")


def time_each(title, work, times):
    work()
    start = time.process_time()
    for _ in range(times):
        work()
    print(f"{title:<32} {(time.process_time() - start) / times * 1e3:8.3f}")


def time_the_rest():
    print(f"\n{'Each use':<32} {'CPU ms':>8}")
    with Router() as router:
        time_each("Router.check_budget", router.check_budget, 200)
        time_each("Router.route", lambda: router.route("review this diff"), 200)
        time_each("Router.record", lambda: router.record("PNO", 100, 100), 200)
        time_each("Router.usage(30)", lambda: router.usage(30), 3)
    ledger = open_ledger(load_settings())
    with ledger.transaction(write=False):
        call = from_row(ledger.database.execute("SELECT * FROM calls WHERE cost > 0 LIMIT 1").fetchone())
    call.duration, tally, times = 1, Tally(), 5000
    time_each("Counting a call for /metrics", lambda: tally.count_call(call), times)
    start = time.process_time()
    with Path(os.devnull).open("w") as nowhere, call_log(nowhere.fileno()) as log:
        for _ in range(times):
            log(call)
    print(f"{'Logging a call':<32} {(time.process_time() - start) / times * 1e3:8.3f}")


@click.command()
@click.option("--calls", default=1_000_000)
@click.option("--home", type=Path, help="Keep the ledger here, and use it again if it is there.")
def main(calls, home):
    with tempfile.TemporaryDirectory() as scratch:
        home, log = home or Path(scratch, "home"), Path(scratch, "usage.jsonl")
        os.environ.update(ROUTER_HOME=str(home), ROUTER_CONFIG="", ROUTER_API_KEY=KEY, ROUTER_JOBS="off")
        if not home.exists():
            write_log(log, calls, max(1, calls // 50))
            subprocess.run([*ROUTE, "import", log], check=True, stdout=subprocess.DEVNULL)
        # With the budget used up, a decision would be a refusal.
        (settings := Path(scratch, "engines.yaml")).write_text(SETTINGS)
        os.environ["ROUTER_CONFIG"] = str(settings)
        time_views()
        time_the_rest()

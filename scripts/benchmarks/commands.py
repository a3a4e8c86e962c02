"""Every command, the Python API and the dashboard, on a usual ledger and on one ten times the size."""

import json
import resource
import statistics
import subprocess
import sys
from collections import defaultdict
from functools import partial
from itertools import count

import click
import httpx

from .dashboard import VIEWS
from .reports import write_log
from .servers import KEY, Stage, bare_environment, configure, engine
from .tables import show

ENGINES = {"PNC": "anthropic", "PNK": "anthropic", "PNX": "openai", "PNG": "gemini", "PNO": "ollama"}
COMMANDS = (
    *("--help", "init", "task review-this-diff", "task review-this-diff --run --model PNC", "status"),
    *("task review-this-diff --run --model PNO", "task review-this-diff --defer", "jobs"),
    *("estimate review-this-diff", "budget", "budget log", "budget set 90000{n}", "mode", "mode auto"),
    *("record PNC 100 100", "report 30", "report 30 --by session", "advise", "export", "doctor", "engines"),
    *("prices", "env --url {url}", "exec -- true", "dashboard --no-open --url {url}", "hook guard"),
    *("hook statusline", "keys create key{n}", "keys list", "ledger check", "ledger backup backup{n}"),
)
HOOK_EVENT = json.dumps({"session_id": "benchmark", "tool_name": "Agent"}).encode()
API = """
import json, time

def timed(name, work):
    began = time.process_time()
    result = work()
    print(json.dumps([name, time.process_time() - began]))
    return result

router = timed("import router; Router()", lambda: __import__("router").Router())
for name, work in {
    "check_budget": router.check_budget,
    "route": lambda: router.route("review this diff"),
    "record": lambda: router.record("PNO", 100, 100),
    "usage(30)": lambda: router.usage(30),
    "complete": lambda: router.complete("review this diff", model="PNC"),
}.items():
    timed(f"Router.{name}, first", work)
    for _ in range(5):
        timed(f"Router.{name}, again", work)
router.close()
"""
_numbers = count()


@click.command()
@click.option("--calls", default=30_000, show_default=True, help="In the usual ledger, over a month.")
@click.option("--runs", default=3, show_default=True, type=click.IntRange(1), help="Of each command.")
def main(calls, runs):
    """A command's time is a whole new process's. One that fails is shown so, and fails the benchmark."""
    sizes = (calls, 10 * calls)
    figures = [_measure(size, runs) for size in sizes]
    rows = [[name, *(_cell(seconds.get(name)) for seconds in figures)] for name in figures[0] | figures[1]]
    show("CPU milliseconds, the median", ["", *(f"{size:,} calls" for size in sizes)], rows)
    if any("failed" in row for row in rows):
        raise click.ClickException("Some failed, for the reasons above.")


def _cell(seconds):
    return "failed" if not seconds or None in seconds else f"{1000 * statistics.median(seconds):,.1f}"


def _measure(calls, runs):
    seconds = defaultdict(list)
    with Stage() as stage:
        providers, home = stage.providers(), stage.home()
        engines = {name: engine(kind, providers[kind]) for name, kind in ENGINES.items()}
        environ = configure(home, engines) | {"ROUTER_JOBS": "off"}
        python = partial(_python, home, bare_environment(home) | environ)
        write_log(home / "usage.jsonl", calls, max(1, calls // 50))
        seconds["route import"].append(python("-m", "router", "import", "usage.jsonl")[0])
        server = stage.start(
            "The proxy", [sys.executable, "-m", "router", "serve", "--port={port}"], home, environ
        )
        seconds["route serve, until ready"].append(server.start_cpu)
        with httpx.Client(
            base_url=server.url, headers={"x-route-key": KEY}, timeout=120, trust_env=False
        ) as http:
            for path in ("/", *(f"/dashboard/{view}" for view in VIEWS), "/metrics", "/v1/budget"):
                before, reply = server.cpu(), http.get(path)
                seconds[f"GET {path}, first"].append(server.cpu() - before if reply.is_success else None)
        for command in COMMANDS * runs:
            words = command.format(url=server.url, n=next(_numbers)).split()
            name = command.format(url="URL", n=0)
            seconds[f"route {name}"].append(python("-m", "router", *words)[0])
        used, printed = python("-c", API)
        for name, each in map(json.loads, printed.splitlines()):
            seconds[name].append(each)
        seconds["A script with all those calls"].append(used)
    return seconds


def _python(home, environ, *arguments):
    """Its CPU seconds, or None if it failed, and what it printed."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *arguments]
    ran = subprocess.run(command, cwd=home, env=environ, input=HOOK_EVENT, capture_output=True, timeout=600)
    if ran.returncode:
        click.echo(f"{' '.join(arguments)[:80]}: {(ran.stderr or ran.stdout).decode()[-600:]}", err=True)
        return None, ran.stdout
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, ran.stdout

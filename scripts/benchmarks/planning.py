"""CPU time of the answer cache, of a proxy whose jobs are waiting, and of `route "task"` and `estimate`."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.simulated import Anthropic, Gemini, Ollama, OpenAI
from tests.world import World

REQUESTS, RUNS, IDLE_SECONDS = 500, 9, 20


@contextmanager
def new_world(bytecode):
    with ExitStack() as cleanups, pytest.MonkeyPatch.context() as patch:
        home = Path(cleanups.enter_context(tempfile.TemporaryDirectory()))
        providers = Anthropic(), Anthropic("sk-ant-second"), OpenAI(), Gemini(), Ollama()
        for provider in providers:
            cleanups.enter_context(provider)
        # An installed package has its bytecode ready.
        patch.setenv("PYTHONPYCACHEPREFIX", bytecode)
        for name in ("PYTHONDONTWRITEBYTECODE", "ROUTER_CONFIG", "ROUTER_URL"):
            patch.delenv(name, raising=False)
        yield World(home, providers, patch, cleanups)


def started(world):
    proxy = world.spawn()
    # Its log of calls must not fill the pipe.
    drain = subprocess.Popen(["cat"], stdin=proxy.process.stdout, stdout=subprocess.DEVNULL)
    world.cleanups.enter_context(drain)
    world.cleanups.callback(proxy.process.kill)
    return proxy


def cpu_of(proxy):
    return sum(psutil.Process(proxy.process.pid).cpu_times()[:2])


def request_ms(proxy, text_of):
    proxy.chat(text_of(-1), "PNX").raise_for_status()
    before = cpu_of(proxy)
    for number in range(REQUESTS):
        proxy.chat(text_of(number), "PNX").raise_for_status()
    return (cpu_of(proxy) - before) * 1000 / REQUESTS


def idle_percent(proxy):
    before = cpu_of(proxy)
    time.sleep(IDLE_SECONDS)
    return (cpu_of(proxy) - before) * 100 / IDLE_SECONDS


def command_seconds(*arguments):
    def once():
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, "-m", "router", *arguments], capture_output=True, check=True)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    return min(once() for _ in range(RUNS))


def rows(bytecode):
    with new_world(bytecode) as world:
        yield '`route "task"`', f"{command_seconds('design a payment system'):.2f} s"
        for agents in (5, 5000):
            plan = world.home / "plan.yaml"
            plan.write_text("".join(f"- {{name: a{n}, input: {n + 1}}}\n" for n in range(agents)))
            seconds = command_seconds("estimate", os.fspath(plan), "--mode", "free_only")
            yield f"`route estimate`, {agents:,} different agents", f"{seconds:.2f} s"
    with new_world(bytecode) as world:
        yield "A request, cache off", f"{request_ms(started(world), 'Question {}'.format):.2f} ms"
        proxy = started(world.configure(cache=True))
        yield "A miss", f"{request_ms(proxy, 'Question {}'.format):.2f} ms"
        yield "A hit", f"{request_ms(proxy, lambda _: 'Question'):.2f} ms"
    with new_world(bytecode) as world:
        world.spend(40)
        proxy = started(world)
        yield "An idle proxy, no jobs", f"{idle_percent(proxy):.2f}% of a core"
        for number in range(1000):
            body = {"task": f"Design system {number}"}
            proxy.http.post(
                "/v1/jobs", json=body, headers={"x-route-task": "architecture"}
            ).raise_for_status()
        time.sleep(5)
        yield "An idle proxy, 1,000 jobs waiting", f"{idle_percent(proxy):.2f}% of a core"


def main() -> None:
    print(
        f"A command's CPU time is the least of {RUNS} runs; a request's is the mean of {REQUESTS}, in turn."
    )
    print("| What | CPU |\n|---|---|")
    with tempfile.TemporaryDirectory() as bytecode:
        for name, figure in rows(bytecode):
            print(f"| {name} | {figure} |", flush=True)

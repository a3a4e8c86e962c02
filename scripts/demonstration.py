"""The real proxy in front of the tests' simulated providers, on a budget of $2."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import click
import requests
import yaml

from router.cli.terminal import bar, console
from router.config.home import shipped
from tests.simulated import Anthropic, Gemini, Ollama, OpenAI, Reply, Tokens

KEY = "demo"
TASKS = (
    "Design the architecture of a payments service",
    "Classify the sentiment: the update broke everything",
    "Write a Python function that merges two intervals",
    "Review this diff for race conditions",
)
ROUTE = [sys.executable, "-P", "-m", "router"]


def set_up(home, stack):
    """The shipped engines, each pointed at a simulated provider. Gives the environment for the proxy."""
    engines = yaml.safe_load(shipped("engines.yaml").read_text())["engines"]
    environ = {"PATH": os.environ["PATH"], "ROUTER_HOME": str(home), "ROUTER_API_KEY": KEY}
    providers = {"PNC": Anthropic(), "PNK": Anthropic(), "PNX": OpenAI(), "PNG": Gemini(), "PNO": Ollama()}
    for name, provider in providers.items():
        stack.enter_context(provider).default = Reply(tokens=Tokens(input=20_000, output=12_000))
        engines[name]["api_base"] = provider.url + {"PNX": "/v1", "PNG": "/v1beta"}.get(name, "")
        if variable := engines[name].get("api_key_env"):
            environ[variable] = provider.key
    settings = {"engines": engines, "budgets": {"spend": {"usd": 2, "window": "7d"}}}
    (home / "engines.yaml").write_text(yaml.safe_dump(settings, sort_keys=False))
    return environ


def drain(url):
    session = requests.Session()
    session.trust_env, session.headers["authorization"] = False, f"Bearer {KEY}"
    screen, mode = console(), None

    def ask(task, model="auto"):
        nonlocal mode
        body = {"model": model, "messages": [{"role": "user", "content": task}]}
        reply = session.post(f"{url}/v1/chat/completions", json=body)
        if not reply.ok:
            screen.print(f"\n{model} by name gets {reply.status_code}: {reply.json()['error']['message']}")
            return
        if mode != reply.headers["x-route-mode"]:
            mode = reply.headers["x-route-mode"]
            screen.print(f"\n{mode}", style="bold")
        percent = session.get(f"{url}/v1/budget").json()["percent"]
        engine, cost = reply.headers["x-route-engine"], float(reply.headers["x-route-cost"])
        note = "" if model == "auto" else " (by name)"
        screen.print(bar(percent, 10), f"{percent:3.0f}% {engine} ${cost:.2f}  {task}{note}")

    tasks = cycle(TASKS)
    for _ in range(40):
        ask(next(tasks))
        if mode == "free_first":
            break
    ask(TASKS[0])
    # Left to itself the router now spends nothing more, so insist on a paid engine.
    while session.get(f"{url}/v1/budget").json()["can_use_paid"]:
        ask(TASKS[3], "PNX")
    for task in TASKS[:2]:
        ask(task)
    ask(TASKS[0], "PNC")
    session.close()


@click.command(help=__doc__)
def main():
    click.echo("The proxy is real. The providers are SIMULATED: no key is used, and no money is spent.")
    with ExitStack() as stack:
        environ = set_up(Path(stack.enter_context(tempfile.TemporaryDirectory())), stack)
        environ["ROUTER_COMMAND"] = "route"
        serve = [*ROUTE, "serve", "--port", "0"]
        proxy = stack.enter_context(
            subprocess.Popen(serve, env=environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        )
        stack.callback(proxy.terminate)
        drain(proxy.stdout.readline().split()[-1])
        click.echo("\n$ route status")
        subprocess.run([*ROUTE, "status"], env=environ, check=True)


main()

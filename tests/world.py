"""A user's whole set-up: a home folder, settings, simulated providers, the command and the proxy."""

import asyncio
import json
import os
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import anthropic
import httpx
import openai
import uvloop
import yaml
from click.testing import CliRunner
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from router.booking import open_books
from router.cli import route
from router.config.home import shipped
from router.config.settings import load_settings
from router.lineup import Lineup
from router.server import address_of, listen, serving
from router.store.calls import from_row
from router.types import DOLLAR, Call, Secret

KEY = "sk-route-test"


def eventually(check, seconds=30):
    """Runs `check` until its assertions hold."""
    failed = retry_if_exception_type(AssertionError)
    return Retrying(retry=failed, wait=wait_fixed(0.02), stop=stop_after_delay(seconds), reraise=True)(check)


def dollars(amount):
    return round(amount * DOLLAR)


@dataclass
class Proxy:
    url: str
    cleanups: ExitStack
    process: subprocess.Popen | None = None
    log: Path | None = None
    """The standard error of a spawned one."""
    gateway: object = None

    def __post_init__(self):
        limits = httpx.Limits(max_connections=None)
        headers = {"authorization": f"Bearer {KEY}"}
        self.http = self.cleanups.enter_context(
            httpx.Client(base_url=self.url, headers=headers, timeout=120, limits=limits, verify=False)
        )

    def openai(self, key=KEY, **options):
        client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0, **options)
        return self.cleanups.enter_context(client)

    def anthropic(self, key=KEY, **options):
        client = anthropic.Anthropic(base_url=self.url, api_key=key, max_retries=0, **options)
        return self.cleanups.enter_context(client)

    def chat(self, text="Hello", model="auto", headers=None, **fields):
        body = {"model": model, "messages": [{"role": "user", "content": text}], **fields}
        return self.http.post("/v1/chat/completions", json=body, headers=headers)

    def messages(self, text="Hello", model="auto", headers=None, **fields):
        body = {"model": model, "max_tokens": 1000, "messages": [{"role": "user", "content": text}], **fields}
        return self.http.post(
            "/v1/messages", json=body, headers={"anthropic-version": "2023-06-01", **(headers or {})}
        )

    def status(self, **labels):
        return self.http.get("/v1/budget", params=labels).raise_for_status().json()


class World:
    """The shipped engines, each pointed at a simulated provider, with every key set in os.environ."""

    def __init__(self, home, providers, monkeypatch, cleanups):
        self.home, self.cleanups = home, cleanups
        self.claude, self.second_claude, self.openai, self.gemini, self.ollama = providers
        self.engines = yaml.safe_load(shipped("engines.yaml").read_text())["engines"]
        served_by = {
            "PNC": (self.claude, ""),
            "PNK": (self.second_claude, ""),
            "PNX": (self.openai, "/v1"),
            "PNG": (self.gemini, "/v1beta"),
            "PNO": (self.ollama, ""),
        }
        for name, (provider, path) in served_by.items():
            self.engines[name]["api_base"] = provider.url + path
            if variable := self.engines[name].get("api_key_env"):
                monkeypatch.setenv(variable, provider.key)
        monkeypatch.setenv("ROUTER_HOME", str(home))
        monkeypatch.setenv("ROUTER_API_KEY", KEY)
        self.sections = {}
        self.configure()

    def configure(self, *, only=None, engines=None, **sections):
        """`only` keeps some engines, `engines` is merged into them, and the rest are sections of the file."""
        for name, more in (engines or {}).items():
            self.engines[name] = {**self.engines.get(name, {}), **more}
        self.engines = {name: engine for name, engine in self.engines.items() if not only or name in only}
        self.sections |= sections
        self.home.mkdir(exist_ok=True)
        draft = self.home / "draft.yaml"
        draft.write_text(yaml.safe_dump({"engines": self.engines, **self.sections}, sort_keys=False))
        draft.replace(self.home / "engines.yaml")
        return self

    def route(self, *arguments, status=0, **options):
        """The command, in this process."""
        result = CliRunner().invoke(route, list(map(str, arguments)), catch_exceptions=False, **options)
        assert result.exit_code == status, result.output
        return result

    def json(self, *arguments):
        return json.loads(self.route(*arguments, "--json").stdout)

    @contextmanager
    def books(self):
        with open_books(load_settings()) as books:
            yield books

    def spend(self, usd, ago=0, **fields):
        """Book a paid call of exactly this cost, `ago` microseconds back."""
        with self.books() as books, books.writing():
            usual = {"engine": "PNC", "model": "anthropic/claude-sonnet-5-6", "billing": "paid"}
            at = books.ledger.now - ago
            call = Call(
                id=os.urandom(8).hex(), at=at, outcome="recorded", cost=dollars(usd), **usual | fields
            )
            books.record(call)
        return call

    def calls(self):
        with self.books() as books, books.reading():
            rows = books.ledger.database.execute("SELECT * FROM calls ORDER BY at, id").fetchall()
        return [from_row(row) for row in rows]

    def serve(self):
        """A proxy on a thread of this process: quick to start."""
        lineup, listener, ready = Lineup(), listen("127.0.0.1", 0), threading.Event()
        proxy, loop, stop = Proxy(address_of(listener), ExitStack()), uvloop.new_event_loop(), asyncio.Event()

        async def run():
            async with serving(lineup, listener, Secret(KEY)) as proxy.gateway:
                ready.set()
                await stop.wait()

        def run_loop():
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(run())

        thread = threading.Thread(target=run_loop, name="proxy", daemon=True)
        thread.start()
        assert ready.wait(30)
        self.cleanups.callback(thread.join, 30)
        self.cleanups.callback(loop.call_soon_threadsafe, stop.set)
        self.cleanups.enter_context(proxy.cleanups)
        return proxy

    def spawn(self, *arguments, environ=None):
        """`route serve` in a process of its own."""
        log = self.home / f"serve-{os.urandom(4).hex()}.log"
        command = [sys.executable, "-m", "router", "serve", "--port", "0", *arguments]
        with log.open("w") as errors:
            process = subprocess.Popen(
                command, env=os.environ | (environ or {}), stdout=subprocess.PIPE, stderr=errors, text=True
            )
        self.cleanups.enter_context(process)
        self.cleanups.callback(process.kill)
        address = re.search(r"http://[\d.]+:\d+", process.stdout.readline())
        assert address, log.read_text()
        return Proxy(address[0], self.cleanups, process, log)

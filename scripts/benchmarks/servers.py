"""The processes that a benchmark runs: the simulated providers and the proxy, in a temporary folder."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import click
import psutil
import yaml

from router.store.ledger import FILE_NAME

ROOT = Path(__file__).resolve().parents[2]
KEY = "sk-route-benchmark"
CHUNKS = 200
# OpenAI's newer models take no tools in Chat, so that request could not be relayed to one of them.
MODELS = {
    "anthropic": "anthropic/claude-sonnet-5-6",
    "openai": "openai/gpt-4o",
    "gemini": "gemini/gemini-3.5-flash-lite",
    "ollama": "ollama_chat/llama3.2:3b",
}
API_PATHS = {"openai": "/v1", "gemini": "/v1beta"}
# The three that are shipped, too large to fill.
BUDGETS = {
    "spend": {"usd": 1_000_000, "window": "7d"},
    "window": {"output_tokens": 10**11, "window": "5h"},
    "weekly": {"output_tokens": 10**11, "window": "7d", "enforcement": "soft"},
}


class Server:
    """A process that listens on `url`. `home` holds its files, and its output in `log`."""

    def __init__(self, name, process, home, port):
        self.name, self.home, self.url = name, home, f"http://127.0.0.1:{port}"
        self.model = "auto"
        self.process = psutil.Process(process.pid)
        began = time.perf_counter()
        while not _is_healthy(port):
            if process.poll() is not None or time.perf_counter() > began + 600:
                raise click.ClickException(f"{name} did not start:\n{self.last_words()}")
            time.sleep(0.01)
        self.start_seconds, self.start_cpu = time.perf_counter() - began, self.cpu()

    def cpu(self):
        """Seconds so far, over all its threads."""
        times = self.process.cpu_times()
        return times.user + times.system

    def megabytes(self):
        return self.process.memory_info().rss / 1e6

    def sockets(self):
        return len(self.process.net_connections("tcp"))

    def last_words(self):
        return (self.home / "log").read_text()[-3000:]

    def ledger(self, query):
        with closing(sqlite3.connect(self.home / FILE_NAME)) as database:
            return database.execute(query).fetchall()

    def check_ledger(self, calls):
        """Each of these call ids has its row, with the provider's own counts, and no hold is left."""
        exact = "SELECT id FROM calls WHERE outcome = 'ok' AND NOT estimated AND output_tokens > 0"
        for _ in range(100):
            booked = Counter(row[0] for row in self.ledger(exact))
            if booked == Counter(calls) and not self.ledger("SELECT id FROM holds"):
                return
            time.sleep(0.1)
        raise click.ClickException(
            f"{len(calls)} calls were answered, but {len(booked)} were booked exactly."
        )


def _is_healthy(port):
    """Any answer will do: a port that merely accepts does not show that its server is ready."""
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            connection.sendall(b"GET /health/liveliness HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
            return connection.recv(4) == b"HTTP"
    except OSError:
        return False


class Stage(ExitStack):
    """Stops what it started, and deletes their files."""

    def __enter__(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        return self

    def home(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def providers(self, *options):
        """The URL and key of each simulated provider."""
        command = [sys.executable, "-m", "tests.simulated", "--cheap", f"--chunks={CHUNKS}", *options]
        process = self.enter_context(_running(command, cwd=ROOT, stdout=subprocess.PIPE))
        return json.loads(process.stdout.readline())

    def start(self, name, command, home, environ):
        """`command` and `environ` may name the `{port}`."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [str(part).replace("{port}", str(port)) for part in command]
        environ = {variable: value.replace("{port}", str(port)) for variable, value in environ.items()}
        with (home / "log").open("w") as log:
            options = {"cwd": home, "env": bare_environment(home) | environ, "stdout": log, "stderr": log}
            return Server(name, self.enter_context(_running(command, **options)), home, port)

    def proxy(self, engines):
        home = self.home()
        command = [sys.executable, "-m", "router", "serve", "--port", "{port}"]
        return self.start("budget-router", command, home, configure(home, engines))


@contextmanager
def _running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def bare_environment(home):
    """None of the user's keys and settings reach a benchmark."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}


def engine(name, provider):
    """The settings of an engine on a simulated provider, which is paid unless it is Ollama."""
    settings = {"model": MODELS[name], "api_base": provider["url"] + API_PATHS.get(name, "")}
    return settings | ({"key": provider["key"]} if provider["key"] else {"free": True})


def configure(home, engines):
    """Writes the settings, and returns the variables that go with them."""
    environ, written = {"ROUTER_HOME": str(home), "ROUTER_API_KEY": KEY, "PYTHONPATH": str(ROOT)}, {}
    for name, settings in engines.items():
        written[name] = dict(settings)
        if key := written[name].pop("key", None):
            written[name]["api_key_env"] = variable = f"{name.upper()}_KEY"
            environ[variable] = key
    (home / "engines.yaml").write_text(yaml.safe_dump({"engines": written, "budgets": BUDGETS}))
    return environ

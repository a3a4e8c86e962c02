"""The real programs that tests drive, as scripts/install-test-programs leaves them."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

# Read at import, before any test moves HOME.
FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "budget-router", "programs")
IN_CI = os.environ.get("CI", "").lower() not in ("", "0", "false")
PATH = os.pathsep.join([str(FOLDER / "node" / "bin"), os.environ.get("PATH", os.defpath)])
"""For a child's environment: Codex and Gemini CLI need a recent `node` on it."""

AGENTS = ("claude", "codex", "gemini", "opencode")


def require(name):
    """The program's path: an agent, ollama, chromium, espeak-ng, or one of PostgreSQL's, such as initdb."""
    if name in AGENTS:
        # Never the developer's own, which is another version.
        places, part = [FOLDER / "agents" / "node_modules" / ".bin"], "agents"
    elif name == "ollama":
        places, part = [FOLDER / "ollama" / "bin"], "ollama"
    else:
        places, part = [*sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True), PATH], "debian"
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    return Path(found) if found else _lacking(name, part)


def _lacking(what, part):
    end = pytest.fail if IN_CI else pytest.skip
    end(f"{what} is not installed; run `scripts/install-test-programs {part}`")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass(frozen=True)
class RealOllama:
    url: str
    program: Path
    environ: dict
    """Points the `ollama` command at this server."""
    model: str = "smollm2:135m"
    """It takes tools, though it is too small to use them well."""
    context: int = 8192
    """The model's trained length."""


@contextmanager
def running_ollama(models, home):
    port, program, log = free_port(), require("ollama"), home / "ollama.log"
    environ = {
        "HOME": str(home),
        "OLLAMA_HOST": f"127.0.0.1:{port}",
        "OLLAMA_MODELS": str(models),
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_NOPRUNE": "1",  # other servers share the models
    }
    with (
        log.open("w") as output,
        subprocess.Popen([program, "serve"], env=environ, stdout=output, stderr=output) as server,
    ):
        try:
            refused = retry_if_exception_type(ConnectionError)
            for attempt in Retrying(retry=refused, wait=wait_fixed(0.05), stop=stop_after_delay(60)):
                with attempt:
                    assert server.poll() is None, log.read_text()
                    socket.create_connection(("127.0.0.1", port)).close()
            # It listens before it has looked the hardware over, and answers only afterwards.
            subprocess.run([program, "list"], env=environ, check=True, capture_output=True)
            yield RealOllama(f"http://127.0.0.1:{port}", program, environ)
        finally:
            server.terminate()


@pytest.fixture(scope="session")
def real_ollama(tmp_path_factory):
    if not (FOLDER / "models" / "made-from").exists():
        _lacking("The model for Ollama", "ollama")
    with running_ollama(FOLDER / "models", tmp_path_factory.mktemp("ollama")) as ollama:
        yield ollama

"""Ollama's endpoints for managing models, over the standard library: aiohttp is slow to import."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from shutil import which
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from router.errors import EngineFailure
from router.types import Engine

TIMEOUT = 2.0
"""Seconds. Commands that must feel instant wait on this."""
PULL_TIMEOUT = 600.0
"""Seconds of silence: Ollama says nothing while it verifies a large download."""


class Description(Struct, frozen=True):
    capabilities: tuple[str, ...]
    trained_length: int | None
    remote_host: str


class Step(Struct):
    status: str = ""
    digest: str = ""
    completed: int = 0
    total: int = 0
    error: str = ""


class _Listed(Struct):
    name: str
    digest: str = ""
    remote_host: str = ""


class _Listing(Struct):
    models: list[_Listed] | None


class _Shown(Struct):
    capabilities: tuple[str, ...] = ()
    model_info: dict[str, Any] | None = None
    remote_host: str = ""


def tagged(name: str) -> str:
    """The one spelling of a model's name: Ollama ignores case, and takes no tag for `latest`."""
    name = name.lower().removeprefix("registry.ollama.ai/").removeprefix("library/")
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def models(engine: Engine) -> dict[str, Description]:
    """The pulled models that can chat or embed, newest first."""
    with _ask(engine, "/api/tags") as reply:
        listing = msgspec.json.decode(reply.read(), type=_Listing)
    found = {listed.name: _describe(engine, listed) for listed in listing.models or ()}
    return {name: each for name, each in found.items() if {"completion", "embedding"} & {*each.capabilities}}


def pull(engine: Engine, model: str) -> Iterator[Step]:
    step = Step()
    with _ask(engine, "/api/pull", model, PULL_TIMEOUT) as reply:
        for line in reply:
            step = msgspec.json.decode(line, type=Step)
            if step.error:
                break
            yield step
    if step.status != "success":
        cause = step.error or "the download broke off"
        raise EngineFailure(
            f"Ollama could not pull {model} ({cause}); check its name and the network, and try again", "down"
        )


def _describe(engine: Engine, listed: _Listed) -> Description:
    with _ask(engine, "/api/show", listed.name) as reply:
        shown = msgspec.json.decode(reply.read(), type=_Shown)
    facts = shown.model_info or {}
    length = facts.get(f"{facts.get('general.architecture')}.context_length")
    return Description(
        shown.capabilities,
        length if isinstance(length, int) else None,
        listed.remote_host or shown.remote_host,
    )


@contextmanager
def _ask(engine: Engine, path: str, model: str = "", timeout: float = TIMEOUT) -> Iterator[HTTPResponse]:
    """http.client follows no redirect and uses no web proxy, so the key goes to this address alone."""
    url = urlsplit(engine.api_base or "")
    host = url.netloc.rpartition("@")[2]
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    headers = {"Content-Type": "application/json"}
    if engine.api_key:
        headers["Authorization"] = f"Bearer {engine.api_key}"
    body = msgspec.json.encode({"model": model}) if model else None
    try:
        with closing(connect(host, timeout=timeout)) as connection:
            connection.request("POST" if body else "GET", url.path + path, body, headers)
            with connection.getresponse() as reply:
                yield reply
    except ConnectionRefusedError:
        raise EngineFailure(_not_running(engine, host), "down") from None
    except (OSError, HTTPException, msgspec.DecodeError) as error:
        raise EngineFailure(f"Ollama at {host} did not answer ({error})", "down") from None


def _not_running(engine: Engine, host: str) -> str:
    if engine.local and not which("ollama"):
        return f"install Ollama from https://ollama.com/download, or start it if you have it (nothing is at {host})"
    return f"start Ollama with `ollama serve` (nothing is at {host})"

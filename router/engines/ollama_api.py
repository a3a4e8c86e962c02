"""Ollama's endpoints for managing models, over the standard library: aiohttp is slow to import."""

import re
from base64 import b64encode
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime
from functools import lru_cache
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from shutil import which
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec
from msgspec import Struct

from router.errors import EngineFailure
from router.types import Engine

TIMEOUT = 2.0
"""Seconds. Commands that must feel instant wait on this."""
SHOW_TIMEOUT = 20.0
"""Seconds. The first look at a model reads its file, and by then Ollama is known to be up."""
PULL_TIMEOUT = 600.0
"""Seconds of silence: Ollama says nothing while it verifies a large download."""
OLDEST_VERSION = (0, 12, 6)
"""Earlier ones ignore `truncate: false`, and cut a long prompt in silence."""


class Description(Struct, frozen=True):
    capabilities: tuple[str, ...] = ()
    trained_length: int | None = None
    cloud: bool = False


class Step(Struct):
    status: str = ""
    digest: str = ""
    completed: int = 0
    total: int = 0
    error: str = ""


class _Version(Struct):
    version: str


class _Listed(Struct):
    name: str
    digest: str = ""
    modified_at: datetime | None = None
    remote_host: str = ""
    context_length: int = 0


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


def in_cloud(engine: Engine, name: str) -> bool:
    """Judging by the name and the address alone."""
    host = urlsplit(engine.api_base or "").hostname
    return tagged(name).endswith((":cloud", "-cloud")) or f".{host}".endswith(".ollama.com")


def require_recent(engine: Engine) -> None:
    version = _get(engine, "/api/version", _Version).version
    numbers = tuple(int(number) for number in re.findall(r"\d{1,9}", version)[:3])
    # A build from source calls itself 0.0.0.
    if any(numbers) and numbers < OLDEST_VERSION:
        oldest = ".".join(map(str, OLDEST_VERSION))
        raise EngineFailure(
            f"Ollama {version} cuts long prompts without saying so; update it to {oldest} or later", "down"
        )


def pulled(engine: Engine) -> dict[str, Description | EngineFailure]:
    """Newest first. A damaged model stands as its failure, so that it spoils no other."""

    def look_at(listed: _Listed) -> Description | EngineFailure:
        if listed.remote_host or in_cloud(engine, listed.name):
            return Description(cloud=True)  # Asking about it would reach the cloud.
        try:
            return describe(engine, listed.name, listed.digest)
        except EngineFailure as failure:
            return failure

    listing = _get(engine, "/api/tags", _Listing).models or []
    # Ollama's own order varies from call to call among models of the same second.
    listing.sort(
        key=lambda listed: (-listed.modified_at.timestamp() if listed.modified_at else 0, listed.name)
    )
    with ThreadPoolExecutor(8) as pool:
        return dict(zip((listed.name for listed in listing), pool.map(look_at, listing), strict=True))


@lru_cache(maxsize=1024)
def describe(engine: Engine, name: str, digest: str = "") -> Description:
    """Ollama reads the model's file to answer, so the answer is kept for as long as the digest stands."""
    shown = _get(engine, "/api/show", _Shown, name)
    facts = shown.model_info or {}
    length = facts.get(f"{facts.get('general.architecture')}.context_length")
    return Description(
        shown.capabilities, length if isinstance(length, int) else None, bool(shown.remote_host)
    )


def loaded_windows(engine: Engine) -> dict[str, int]:
    return {tagged(each.name): each.context_length for each in _get(engine, "/api/ps", _Listing).models or ()}


def pull(engine: Engine, name: str) -> Iterator[Step]:
    step = Step()
    with _ask(engine, "/api/pull", name, PULL_TIMEOUT) as reply:
        for line in reply:
            step = msgspec.json.decode(line, type=Step)
            if step.error:
                break
            yield step
    if step.status != "success":
        cause = _quoted(engine, step.error or "the download broke off")
        raise EngineFailure(
            f"Ollama could not pull {name} ({cause}); check its name and the network, and try again", "down"
        )


def _get[Shape](engine: Engine, path: str, shape: type[Shape], model: str = "") -> Shape:
    with _ask(engine, path, model, SHOW_TIMEOUT if model else TIMEOUT) as reply:
        return msgspec.json.decode(reply.read(), type=shape)


@contextmanager
def _ask(engine: Engine, path: str, model: str, timeout: float) -> Iterator[HTTPResponse]:
    """http.client follows no redirect and uses no web proxy, so the key goes to this address alone."""
    url = urlsplit(engine.api_base or "")
    host = url.netloc.rpartition("@")[2]
    setting = f"engines.{engine.name}"
    stranger = f"what answers at {host} is not Ollama; set {setting}.api_base like http://127.0.0.1:11434"
    connect = HTTPSConnection if url.scheme == "https" else HTTPConnection
    body = msgspec.json.encode({"model": model}) if model else None
    try:
        with closing(connect(host, timeout=timeout)) as connection:
            connection.request("POST" if body else "GET", url.path + path, body, _headers(engine))
            with connection.getresponse() as reply:
                if reply.status == 200:
                    yield reply
                    return
                if reply.status == 401:
                    problem = f"Ollama at {host} wants a key, or another one; check {setting}.api_key_env"
                elif cause := msgspec.json.decode(reply.read(), type=Step).error:
                    problem = f"Ollama at {host} refused ({_quoted(engine, cause)}); check {setting}"
                else:
                    problem = stranger
    except ConnectionRefusedError:
        install = (
            "install Ollama (https://ollama.com/download) and "
            if engine.local and not which("ollama")
            else ""
        )
        problem = f"nothing is listening at {host}; {install}run `ollama serve`"
    except OSError as error:
        problem = f"Ollama at {host} did not answer ({error}); restart it, or check {setting}.api_base"
    except HTTPException, msgspec.DecodeError, UnicodeError:
        problem = stranger
    raise EngineFailure(problem, "down")


def _headers(engine: Engine) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    url = urlsplit(engine.api_base or "")
    if engine.api_key:
        headers["Authorization"] = f"Bearer {engine.api_key}"
    elif url.username:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {b64encode(login).decode()}"
    return headers


def _quoted(engine: Engine, said: str) -> str:
    return (said.replace(engine.api_key, "<key>") if engine.api_key else said)[:300]

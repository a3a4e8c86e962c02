"""The proxy that a run goes through: one of its own, or the one at ROUTER_URL."""

import socket
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit

import msgspec

from router.agents.run import Cap
from router.clients.run_state import RunState
from router.config.home import command
from router.errors import RouterError, SettingsError
from router.types import DOLLAR, Micros, Secret

TIMEOUT = 30.0
"""Seconds of silence from a proxy."""
_LAST_LOG_BYTES = 16_000


def parse_url(text: str) -> str:
    """As people paste it: perhaps with no scheme, or with the `/v1` that OpenAI's SDK wants."""
    text = text.strip()
    url = urlsplit(text if "://" in text else f"http://{text}")
    plain = text.isascii() and text.isprintable() and " " not in text and not (url.query or url.username)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or not plain:
        raise ValueError("this is not a proxy's address; write it like http://127.0.0.1:8787")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v1')}"


@contextmanager
def own_proxy(module: str, environ: Mapping[str, str]) -> Iterator[str]:
    """Runs `module` to serve on a new socket until its standard input ends, and gives the address.

    It has a process and a session of its own: stopped by Ctrl-Z in the middle of a transaction, it would
    lock the ledger for everyone. On a terminal its log waits for the end.
    """
    with tempfile.TemporaryFile() as log:
        with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(listener.fileno())],
                env={
                    "OPENBLAS_NUM_THREADS": "1",
                    **environ,
                    "ROUTER_COMMAND": command(),
                    "ROUTER_JOBS": "off",
                },
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log if sys.stderr.isatty() else None,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        try:
            with process:
                yield url
        finally:
            if log.seek(max(0, log.seek(0, 2) - _LAST_LOG_BYTES)):
                log.readline()
            with suppress(OSError):
                sys.stderr.write(log.read().decode(errors="replace"))


def begin_run(url: str, key: Secret, cap: Cap | None) -> RunState:
    headers = {}
    if cap:
        headers["x-route-budget"] = f"{Decimal(cap.usd) / DOLLAR:f}"
        headers["x-route-then"] = "free" if cap.then_free else "pause"
    return _ask(url, key, urllib.request.Request(f"{url}/v1/run", b"", headers))


def run_state(url: str, key: Secret, since: Micros) -> RunState:
    return _ask(url, key, urllib.request.Request(f"{url}/v1/run?since={since}"))


def _ask(url: str, key: Secret, request: urllib.request.Request) -> RunState:
    if not (key.isascii() and key.isprintable()):
        raise SettingsError("ROUTER_API_KEY holds characters that no key has; paste the key again.")
    request.add_unredirected_header("authorization", f"Bearer {key}")
    on_loopback = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if on_loopback else None))
    try:
        with opener.open(request, timeout=TIMEOUT) as reply:
            return msgspec.json.decode(reply.read(), type=RunState)
    except HTTPError as refusal:
        with refusal:
            raise RouterError(f"The proxy at {url} refused the run: {_message(refusal)}") from None
    except msgspec.DecodeError:
        raise SettingsError(
            f"What answers at {url} is not a budget-router proxy; check ROUTER_URL."
        ) from None
    except (OSError, HTTPException) as error:
        raise NoAnswer(f"No proxy answers at {url} ({getattr(error, 'reason', error)}).") from None


class NoAnswer(RouterError):
    pass


def _message(refusal: HTTPError) -> str:
    if refusal.code == 401:
        return "it does not know this key. Set ROUTER_API_KEY to its own, or to a team key that is in force."
    try:
        return str(msgspec.json.decode(refusal.read())["error"]["message"])
    except (msgspec.DecodeError, LookupError, TypeError):
        return f"HTTP {refusal.code}. Check ROUTER_URL."

"""The proxy at ROUTER_URL. Inside a run it alone has the engines' keys, and the run's labels and cap."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import msgspec

from router.config.budgets import from_environment
from router.config.home import home_folder, known_proxy_key
from router.errors import BadRequest, BudgetRefusal, ConfirmationNeeded, RouterError, SettingsError
from router.types import Caller, Secret

if TYPE_CHECKING:
    from http.client import HTTPResponse

TIMEOUT = 660.0
"""Seconds of silence: a little more than the proxy allows an engine."""


class RemoteProxy:
    def __init__(self, url: str, key: Secret) -> None:
        self._url, self._key = url, key

    def json(
        self, method: str, path: str, body: object = None, caller: Caller | None = None
    ) -> dict[str, Any]:
        with self.open(method, path, body, caller) as reply:
            return msgspec.json.decode(reply.read(), type=dict[str, Any])

    @contextmanager
    def open(self, method: str, path: str, body: object, caller: Caller | None) -> Iterator["HTTPResponse"]:
        from http.client import HTTPException
        from urllib.error import HTTPError
        from urllib.request import ProxyHandler, Request, build_opener

        data = None if body is None else msgspec.json.encode(body)
        headers = {"content-type": "application/json", **_headers(caller or Caller())}
        request = Request(self._url + path, data, headers, method=method)
        request.add_unredirected_header("authorization", f"Bearer {self._key}")
        on_loopback = urlsplit(self._url).hostname in ("127.0.0.1", "localhost", "::1")
        try:
            with build_opener(ProxyHandler({} if on_loopback else None)).open(
                request, timeout=TIMEOUT
            ) as reply:
                yield reply
        except HTTPError as refusal:
            with refusal:
                raise self._refusal(refusal.code, refusal.read()) from None
        except BrokenPipeError:
            raise
        except (OSError, HTTPException, msgspec.DecodeError) as error:
            why = getattr(error, "reason", error)
            raise RouterError(
                f"No answer came from the proxy at {self._url} ({why}); check ROUTER_URL."
            ) from None

    def _refusal(self, status: int, body: bytes) -> RouterError:
        try:
            message = str(msgspec.json.decode(body)["error"]["message"])
        except (msgspec.DecodeError, LookupError, TypeError):
            return RouterError(f"{self._url} answered HTTP {status}; check ROUTER_URL.")
        if status == 402:
            return ConfirmationNeeded(message) if "x-route-confirm" in message else BudgetRefusal(message)
        return BadRequest(message) if status in (400, 404, 413) else RouterError(message)


def remote_proxy() -> RemoteProxy | None:
    if not os.environ.get("ROUTER_URL", "").strip():
        return None
    from router.agents.proxies import parse_url

    url = from_environment(os.environ, "ROUTER_URL", parse_url)
    key = known_proxy_key(home_folder(os.environ), os.environ)
    if not (url and key and key.isascii() and key.isprintable()):
        raise SettingsError("ROUTER_URL names a proxy; set ROUTER_API_KEY to its key, or unset ROUTER_URL.")
    return RemoteProxy(url, key)


def _headers(caller: Caller) -> Mapping[str, str]:
    flags = {"private": caller.private, "local": caller.local, "confirm": caller.confirmed}
    values = {**msgspec.structs.asdict(caller.labels), "task": caller.task}
    values |= {name: "true" for name, on in flags.items() if on}
    return {f"x-route-{name}": quote(value) for name, value in values.items() if value}

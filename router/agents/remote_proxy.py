"""Asking a running proxy. The hooks do so too, so nothing slow is imported until a request goes out."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from typing import Any
from urllib.parse import quote, urlsplit
lazy from http.client import HTTPException, HTTPResponse
lazy from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

import msgspec

from router.errors import (
    BadRequest,
    BudgetRefusal,
    ConfirmationNeeded,
    RouterError,
    SettingsError,
    Unauthorized,
)
from router.types import DOLLAR, Caller, Secret

LOOPBACK = ("127.0.0.1", "localhost", "::1")
TIMEOUT = 660.0
"""Seconds of silence: a little more than the proxy allows an engine."""


class NoAnswer(RouterError):
    pass


def parse_url(text: str) -> str:
    """As people paste it: perhaps with no scheme, or with the `/v1` that OpenAI's SDK wants."""
    text = text.strip()
    url = urlsplit(text if "://" in text else f"http://{text}")
    plain = text.isascii() and text.isprintable() and " " not in text and not (url.query or url.username)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or not plain:
        raise ValueError("this is not a proxy's address; write it like http://127.0.0.1:8787")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v1')}"


class RemoteProxy:
    def __init__(
        self,
        url: str,
        key: Secret,
        *,
        timeout: float = TIMEOUT,
        headers: Mapping[str, str] | None = None,
        named_by: str = "ROUTER_URL",
    ) -> None:
        """`named_by` is the variable that gave the address."""
        self.url, self._timeout, self._named_by = url, timeout, named_by
        self._headers = {"content-type": "application/json", **(headers or {}), "x-route-key": key}
        # The library's own complaint would quote the key.
        if not all(text.isascii() and text.isprintable() for pair in self._headers.items() for text in pair):
            raise SettingsError("The proxy's key holds characters that no key has; paste the key again.")

    def json(
        self, method: str, path: str, body: object = None, caller: Caller | None = None
    ) -> dict[str, Any]:
        return self.read(dict[str, Any], method, path, body, caller)

    def read[T](
        self, shape: type[T], method: str, path: str, body: object = None, caller: Caller | None = None
    ) -> T:
        with self.open(method, path, body, caller) as reply:
            return msgspec.json.decode(reply.read(), type=shape)

    @contextmanager
    def open(self, method: str, path: str, body: object, caller: Caller | None) -> Iterator[HTTPResponse]:
        data = None if body is None else msgspec.json.encode(body)
        request = Request(self.url + path, data, self._headers | _headers_of(caller), method=method)
        reply = None
        try:
            with self._opener().open(request, timeout=self._timeout) as reply:
                if reply.status >= 300:
                    raise self._refusal(reply.status, reply.read())
                yield reply
        except (OSError, HTTPException) as error:
            if reply and isinstance(error, BrokenPipeError):
                # It is our own output that was closed, as by `head`.
                raise
            why = getattr(error, "reason", error)
            raise NoAnswer(
                f"The proxy at {self.url} does not answer ({why}); start it, or check {self._named_by}."
            ) from None
        except msgspec.DecodeError:
            raise SettingsError(
                f"What answers at {self.url} is not a budget-router proxy; check {self._named_by}."
            ) from None

    def _opener(self) -> OpenerDirector:
        """It follows no redirect, so the key goes nowhere else."""
        opener, url = OpenerDirector(), urlsplit(self.url)
        opener.add_handler(HTTPHandler())
        if url.scheme == "https":
            opener.add_handler(HTTPSHandler())
        if url.hostname not in LOOPBACK:
            opener.add_handler(ProxyHandler())
        return opener

    def _refusal(self, status: int, body: bytes) -> RouterError:
        try:
            message = str(msgspec.json.decode(body)["error"]["message"])
        except msgspec.DecodeError, LookupError, TypeError:
            return RouterError(f"{self.url} answered HTTP {status}; check {self._named_by}.")
        if status == 401:
            return Unauthorized(
                f"The proxy at {self.url} does not know this key. "
                "Set ROUTER_API_KEY to its own, or to a team key that is in force."
            )
        if status == 402:
            return ConfirmationNeeded(message) if "x-route-confirm" in message else BudgetRefusal(message)
        return BadRequest(message) if status in (400, 404, 413) else RouterError(message)


def _headers_of(caller: Caller | None) -> dict[str, str]:
    if caller is None:
        return {}
    flags = {"private": caller.private, "local": caller.local, "confirm": caller.confirmed}
    values = {**msgspec.structs.asdict(caller.labels), "task": caller.task, "mode": caller.mode}
    values |= {name: "true" for name, on in flags.items() if on}
    if caller.session_budget is not None:
        values["budget"] = f"{Decimal(caller.session_budget) / DOLLAR:f}"
        values["then"] = "free" if caller.then_free else "pause"
    return {f"x-route-{name}": quote(value) for name, value in values.items() if value}

"""What every path shares: the key, the body's limit, and errors in the client's own format."""

import hmac
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from msgspec.json import encode
from msgspec.structs import replace

from router.booking.keys import PREFIX, TeamKey, digest_of
from router.clients import read_caller, refusal
from router.clients.run_terms import KEY_HEADERS, bare_key, with_run_terms
from router.config.home import command
from router.errors import BadRequest, RouterError, TooLarge, Unauthorized
from router.gateway import Gateway
from router.types import Caller, Format, Request, Secret

MOST_BODY_BYTES = 64 * 2**20
KEY_TRUSTED_SECONDS = 0.5
"""How long a team key is let in before the ledger is asked again. Admission checks it on every call."""

_TEAM_PREFIX = PREFIX.encode()

log = logging.getLogger("router.server")


class Visit(NamedTuple):
    """One HTTP request, from someone who has shown a key."""

    http: web.Request
    gateway: Gateway
    key: TeamKey | None = None
    """None for the owner."""

    def caller(self, request: Request | None = None, more_headers: Mapping[str, str] | None = None) -> Caller:
        headers = with_run_terms(self.http.headers)
        caller = read_caller({**headers, **more_headers} if more_headers else headers, request)
        if key := self.key:
            labels = replace(caller.labels, **key.labels, key=key.name)
            return replace(caller, labels=labels, engines=key.engines)
        return caller

    async def body(self) -> bytes:
        """aiohttp's own `read` would copy it twice more."""
        pieces: list[bytes] = []
        size, announced = 0, self.http.content_length or 0
        try:
            while max(size, announced) <= MOST_BODY_BYTES:
                if not (piece := await self.http.content.readany()):
                    return b"".join(pieces)
                pieces.append(piece)
                size += len(piece)
        except web.RequestPayloadError, HttpProcessingError:
            raise BadRequest("The body cannot be decoded; check its Content-Encoding and length.") from None
        raise TooLarge(f"The body is larger than the limit of {MOST_BODY_BYTES // 2**20} MB; send less.")


Page = Callable[[Visit], Awaitable[web.StreamResponse]]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Door:
    """Lets in those who hold a key."""

    def __init__(self, gateway: Gateway, owner_key: Secret) -> None:
        self._gateway, self.owner_key = gateway, owner_key.encode()
        self._trusted: dict[str, tuple[TeamKey, float]] = {}

    def guarding(self, page: Page, format: Format | None = None) -> Handler:
        async def handle(http: web.Request) -> web.StreamResponse:
            try:
                return await page(await self.let_in(http))
            except RouterError as error:
                self._gateway.desk.note_refusal(error)
                return error_response(error, http, format)
            except ConnectionError:
                return web.Response(status=499)
            except Exception:
                log.exception("%s %s failed", http.method, http.path)
                fault = RouterError("budget-router failed on this request; its log has the details.")
                return error_response(fault, http, format)

        return handle

    async def let_in(self, http: web.Request) -> Visit:
        keys = offered_keys(http.headers)
        for key in keys:
            if hmac.compare_digest(key, self.owner_key):
                return Visit(http, self._gateway)
            if key.startswith(_TEAM_PREFIX) and (team_key := await self._team_key(digest_of(key))):
                return Visit(http, self._gateway, team_key)
        problem = "That is not this proxy's key" if keys else "No key was sent"
        raise Unauthorized(
            f"{problem}. Send your team key, or the one that `{command()} env` prints, "
            "as `Authorization: Bearer KEY`."
        )

    async def _team_key(self, digest: str) -> TeamKey | None:
        now = time.monotonic()
        if (trusted := self._trusted.get(digest)) and now < trusted[1]:
            return trusted[0]
        if key := await self._gateway.desk.identify(digest):
            self._trusted[digest] = key, now + KEY_TRUSTED_SECONDS
        return key


def offered_keys(headers: Mapping[str, str]) -> list[bytes]:
    keys = []
    for name in KEY_HEADERS:
        if value := headers.get(name):
            key = value[7:] if value[:7].lower() == "bearer " else value
            keys.append(bare_key(key.strip()).encode(errors="replace"))
    return keys


def error_response(error: RouterError, http: web.Request, format: Format | None) -> web.Response:
    usual: Format = "messages" if "anthropic-version" in http.headers else "chat"
    status, headers, body = refusal(error, http.headers, format or usual)
    response = web.Response(status=status, headers=headers, body=body)
    if http.content.exception():
        # aiohttp would try to drain the broken body, log a traceback and reset the connection.
        http.content.feed_eof()
        response.force_close()
    return response


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=encode(value), content_type="application/json")

"""What every path shares: the key, the body's limit, and errors in the client's own format."""

import hmac
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError
from msgspec.json import encode

from router.clients import read_caller, refusal
from router.errors import BadRequest, RouterError, TooLarge, Unauthorized
from router.gateway import Gateway
from router.types import Caller, Format, Request, Secret

MOST_BODY_BYTES = 64 * 2**20
_KEY_HEADERS = ("x-route-key", "authorization", "x-api-key", "x-goog-api-key")

log = logging.getLogger("router.server")


class Visit(NamedTuple):
    """One HTTP request, from someone who has shown a key."""

    http: web.Request
    gateway: Gateway

    def caller(self, request: Request | None = None, more_headers: Mapping[str, str] | None = None) -> Caller:
        headers = self.http.headers
        return read_caller({**headers, **more_headers} if more_headers else headers, request)

    async def body(self) -> bytes:
        too_large = (self.http.content_length or 0) > MOST_BODY_BYTES
        try:
            if not too_large:
                return await self.http.read()
        except web.HTTPRequestEntityTooLarge:
            pass
        except (web.RequestPayloadError, HttpProcessingError):
            raise BadRequest("The body cannot be decoded; check its Content-Encoding and length.") from None
        raise TooLarge(f"The body is larger than the limit of {MOST_BODY_BYTES // 2**20} MB; send less.")


Page = Callable[[Visit], Awaitable[web.StreamResponse]]
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Door:
    """Lets in those who hold a key."""

    def __init__(self, gateway: Gateway, owner_key: Secret) -> None:
        self._gateway, self._owner_key = gateway, owner_key.encode()

    def guarding(self, page: Page, format: Format | None = None) -> Handler:
        async def handle(http: web.Request) -> web.StreamResponse:
            try:
                return await page(await self._let_in(http))
            except RouterError as error:
                return error_response(error, http, format)
            except ConnectionError:
                return web.Response(status=499)
            except Exception:
                log.exception("%s %s failed", http.method, http.path)
                fault = RouterError("budget-router failed on this request; its log has the details.")
                return error_response(fault, http, format)

        return handle

    async def _let_in(self, http: web.Request) -> Visit:
        keys = offered_keys(http.headers)
        if any(hmac.compare_digest(key, self._owner_key) for key in keys):
            return Visit(http, self._gateway)
        problem = "That is not this proxy's key" if keys else "No key was sent"
        raise Unauthorized(
            f"{problem}. Send the one that `route env` prints, as `Authorization: Bearer KEY`."
        )


def offered_keys(headers: Mapping[str, str]) -> list[bytes]:
    keys = []
    for name in _KEY_HEADERS:
        if value := headers.get(name):
            key = value[7:] if value[:7].lower() == "bearer " else value
            keys.append(key.strip().encode(errors="replace"))
    return keys


def error_response(error: RouterError, http: web.Request, format: Format | None) -> web.Response:
    usual: Format = "messages" if "anthropic-version" in http.headers else "chat"
    status, headers, body = refusal(error, http.headers, format or usual)
    return web.Response(status=status, headers=headers, body=body)


def json_response(value: object, status: int = 200) -> web.Response:
    return web.Response(status=status, body=encode(value), content_type="application/json")

"""HTTP to the providers, at the least cost for each request and each chunk."""

import asyncio
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from yarl import URL

from router.types import Reading

CONNECT_SECONDS = 10
ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
"""All that a connection can raise. TimeoutError is among them."""


class Connections:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ttl_dns_cache=60, keepalive_timeout=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
        )
        self._proxies: dict[tuple[str, str | None], str | None] = {}

    async def post(
        self, address: str, headers: Mapping[str, str], body: bytes, reading: Reading, silence: float
    ) -> aiohttp.ClientResponse:
        """Returns once the reply's headers are here. `reading` turns billable as the body goes out."""
        url = URL(address)
        async with asyncio.timeout(silence):
            return await self._session.post(
                url,
                data=_Body(body, reading),
                headers=headers,
                allow_redirects=False,
                proxy=self._proxy(url),
            )

    async def close(self) -> None:
        await self._session.close()

    def _proxy(self, url: URL) -> str | None:
        """aiohttp's `trust_env` would look this up in a thread on every call, and add logins from .netrc."""
        place = (url.scheme, url.host)
        if place not in self._proxies:
            direct = _is_loopback(url.host or "") or proxy_bypass(url.host or "")
            self._proxies[place] = None if direct else getproxies().get(url.scheme)
        return self._proxies[place]


class Download:
    """A reply's body. One timer watches for silence, where aiohttp's would be set anew for each chunk."""

    def __init__(self, response: aiohttp.ClientResponse, silence: float) -> None:
        self._response = response
        self._silence = silence
        self._loop = asyncio.get_running_loop()
        self._waiting_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self.allow_silence(silence)

    def allow_silence(self, seconds: float) -> None:
        self._silence = seconds
        if not self._response.content.is_eof():
            self._watch(seconds)

    async def read(self) -> bytes:
        """Whatever has arrived, or nothing at the end. While nobody reads, the provider is made to wait."""
        self._waiting_since = self._loop.time()
        data = await self._response.content.readany()
        self._waiting_since = None
        return data

    async def read_up_to(self, limit: int) -> bytes:
        """The whole body, or more than `limit` bytes of it."""
        pieces, size = [], 0
        while size <= limit and (data := await self.read()):
            pieces.append(data)
            size += len(data)
        return b"".join(pieces)

    def close(self) -> None:
        """Keeps the connection if the reply has ended. Otherwise drops it, which cancels the call."""
        if self._timer:
            self._timer.cancel()
        self._response.release()

    def _watch(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_later(seconds, self._check)

    def _check(self) -> None:
        # A slow client is not the provider's silence.
        waited = 0 if self._waiting_since is None else self._loop.time() - self._waiting_since
        if waited >= self._silence:
            self._response.content.set_exception(TimeoutError())
        else:
            self._watch(self._silence - waited)


class _Body(aiohttp.Payload):
    _autoclose = True

    def __init__(self, body: bytes, reading: Reading) -> None:
        super().__init__(body, content_type="application/json")
        self._size = len(body)
        self._reading = reading

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return str(self._value, encoding, errors)

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._reading.billable = True
        await writer.write(self._value)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"

"""A client that sends requests over several connections, times them and checks every reply."""

import asyncio
import time
from dataclasses import dataclass, field

import aiohttp
import click
import msgspec

from .prompts import path_of
from .servers import CHUNKS, KEY

CONNECTIONS = 16
HEADERS = {
    "authorization": f"Bearer {KEY}",
    "content-type": "application/json",
    "anthropic-version": "2023-06-01",
}
FIRST_TOKEN = b'"tok '
ENDINGS = {
    "chat": b"data: [DONE]",
    "messages": b"message_stop",
    "responses": b"response.completed",
    "gemini": b"finishReason",
}


class WrongReply(click.ClickException):
    pass


def new_session():
    # uvicorn closes a connection that has been idle for five seconds, perhaps just as it is used.
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    timeout = aiohttp.ClientTimeout(total=300)
    return aiohttp.ClientSession(connector=connector, timeout=timeout, headers=HEADERS)


@dataclass
class Caller:
    """One kind of request to one server, and what has been measured of it."""

    server: object
    format: str
    model: str
    stream: bool
    prompts: object
    """`questions` or `turns`."""
    connections: int = CONNECTIONS
    headers: dict = field(default_factory=dict)
    chunks: int = CHUNKS
    calls: list = field(default_factory=list)
    """The proxy's id of every call, measured or not."""
    first_tokens: list = field(default_factory=list)
    cpu: float = 0
    measured: int = 0

    def __post_init__(self):
        self.url = self.server.url + path_of(self.format, self.model, self.stream)
        self.bodies = [self.prompts(self.format, self.model, self.stream) for _ in range(self.connections)]

    @property
    def milliseconds(self):
        """Of the server's CPU time, for each request."""
        return 1000 * self.cpu / self.measured

    async def measure(self, session, seconds):
        cpu, calls = self.server.cpu(), len(self.calls)
        await self.run(session, seconds)
        # What a server logs or books after replying is a part of the request's cost.
        for _ in range(20):
            busy = self.server.cpu()
            await asyncio.sleep(0.05)
            if self.server.cpu() == busy:
                break
        self.cpu += self.server.cpu() - cpu
        self.measured += len(self.calls) - calls

    async def run(self, session, seconds):
        """Each connection makes one request, and more until the time is up."""
        end = time.monotonic() + seconds

        async def keep_calling(bodies):
            await self.call(session, next(bodies))
            while time.monotonic() < end:
                await self.call(session, next(bodies))

        await asyncio.gather(*map(keep_calling, self.bodies))

    async def call(self, session, body):
        began, received, first = time.perf_counter(), bytearray(), None
        async with session.post(self.url, data=body, headers=self.headers) as reply:
            async for data in reply.content.iter_any():
                received += data
                if first is None and FIRST_TOKEN in received:
                    first = time.perf_counter() - began
        if reply.status != 200 or not self._is_right(received):
            raise WrongReply(f"{self.url} gave {reply.status}: {received[-600:].decode(errors='replace')}")
        self.calls.append(reply.headers.get("x-route-call"))
        if self.stream:
            self.first_tokens.append(first)

    def _is_right(self, received):
        if not self.stream:
            return _whole_text(self.format, msgspec.json.decode(received)).startswith("Hello from ")
        events = [line[6:] for line in received.splitlines() if line.startswith(b"data: {")]
        text = "".join(_new_text(self.format, msgspec.json.decode(event)) or "" for event in events)
        return text == "tok " * self.chunks and ENDINGS[self.format] in received


def _whole_text(format, reply):
    match format:
        case "chat":
            return reply["choices"][0]["message"]["content"]
        case "messages":
            return reply["content"][0]["text"]
        case "responses":
            return reply["output"][-1]["content"][0]["text"]
    return _new_text(format, reply)


def _new_text(format, event):
    match format, event:
        case "chat", {"choices": [{"delta": {"content": text}}]}:
            return text
        case "messages", {"delta": {"text": text}}:
            return text
        case "responses", {"type": "response.output_text.delta", "delta": text}:
            return text
        case "gemini", {"candidates": [{"content": {"parts": parts}}]}:
            return "".join(part.get("text", "") for part in parts)
    return None

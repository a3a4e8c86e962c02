"""Serving for benchmarks: nothing is recorded, and each kind of request is checked and encoded once."""

import asyncio
import secrets

import msgspec
from aiohttp import web

from .exchange import Chunk, Exchange, encode
from .script import Refusal, Reply, Request


class StreamOptions(msgspec.Struct, frozen=True):
    include_usage: bool = False


class Kind(msgspec.Struct, frozen=True):
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None


class CheapServer:
    def __init__(self, provider, chunks, gap):
        self.provider, self.chunks, self.gap = provider, chunks, gap
        self._decode = msgspec.json.Decoder(Kind).decode
        self._encoded = {}

    async def handle(self, http):
        raw = await http.read()
        try:
            key = (http.path, self._decode(raw or b"{}"), len(raw) // 1024)
            encoded = self._encoded.get(key) or self._encode(key, http, raw)
        except Refusal, msgspec.DecodeError:
            encoded = None
        if not encoded:
            return await self.provider.handle(http)
        encoded_id, answer = encoded
        reply_id = secrets.token_hex(10).encode()
        if isinstance(answer, bytes):
            return web.Response(body=answer.replace(encoded_id, reply_id), content_type="application/json")
        response = web.StreamResponse(headers={"Content-Type": self.provider.stream_type})
        try:
            await response.prepare(http)
            for data in answer:
                await response.write(data.replace(encoded_id, reply_id))
                if isinstance(data, Chunk):
                    await asyncio.sleep(self.gap)
        except ConnectionError:
            pass  # the client left
        return response

    def _encode(self, key, http, raw):
        exchange = self.provider.read(Request(http.method, http.path, http.query, http.headers, raw))
        if not isinstance(exchange, Exchange):
            return None
        streamed = exchange.request.stream
        exchange.compose(Reply(chunks=self.chunks if streamed else None, ignore_cap=True))
        answer = list(exchange.events()) if streamed else encode(exchange.whole())
        self._encoded[key] = (exchange.id.encode(), answer)
        return self._encoded[key]

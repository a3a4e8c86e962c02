"""The server that every provider shares: its thread, its records and the delivery of a reply."""

import asyncio
import functools
import json
import math
import re
import socket
import threading
from collections import deque
from dataclasses import replace

from aiohttp import web

from .exchange import Chunk, Exchange, encode
from .script import Failure, Refusal, Reply, Request

MAX_BODY = 64 * 2**20
MALFORMED = (KeyError, IndexError, TypeError, AttributeError, ValueError)


class Provider:
    """A provider supplies `routes`, `authenticate` and `error_body`."""

    name = ""
    stream_type = "text/event-stream"

    def __init__(self, key, *, port=0, context=None, max_output=None, bytes_per_token=4):
        """`context` and `max_output` replace every model's own limits."""
        self.key, self.port = key, port
        self.context, self.max_output, self.bytes_per_token = context, max_output, bytes_per_token
        self.open_streams = 0
        self.reset()

    def reset(self):
        """Forget the script, the records and the caches."""
        self.requests = []  # everything that arrived
        self.calls = []  # of those, the generations and embeddings
        self.refused = []  # of those, what the provider's own checks turned away; see `Request.error`
        self.billed = []  # (model, Tokens)
        self.cancelled = 0  # calls that the client left
        self.default = Reply()  # or a Failure, or a function from the Request to either
        self._script = deque()

    def script(self, *replies):
        """Queue what the next calls get. A refused call takes nothing from the queue."""
        self._script.extend(replies)
        return self

    def listen(self):
        listener = socket.create_server(("127.0.0.1", self.port), backlog=2048)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return listener

    def __enter__(self):
        listener = self.listen()
        self._loop, self._stop = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, args=[listener], name=self.name, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def stop(self):
        """Go down, dropping open connections. Entering again comes back on the same port."""
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def _run(self, listener):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self.serve(listener, self.handle, self._stop))

    async def serve(self, listener, handler, stop):
        app = web.Application(client_max_size=MAX_BODY)
        app.router.add_route("*", "/{path:.*}", handler)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, backlog=2048).start()
        await stop.wait()
        await runner.cleanup()

    async def handle(self, http):
        request = Request(http.method, http.path, http.query, http.headers, await http.read())
        try:
            outcome = self.read(request)
        except Refusal as refusal:
            request.error = refusal.failure.message
            self.refused.append(request)
            return self._fail(http, request, refusal.failure)
        finally:
            self.requests.append(request)
        if isinstance(outcome, Exchange):
            self.calls.append(request)
            return await self._answer(http, outcome)
        request.status = 200
        return outcome if isinstance(outcome, web.Response) else web.json_response(outcome)

    def read(self, request):
        """Check a request, and return its Exchange or an immediate answer."""
        try:
            request.body = json.loads(request.raw) if request.raw else {}
            self.authenticate(request)
            for pattern, handler in self.routes().items():
                if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                    outcome = handler(request, *match.groups())
                    if isinstance(outcome, Exchange):
                        outcome.read()
                    return outcome
        except MALFORMED as error:
            raise Refusal(f"The request body is not valid: {error!r}") from error
        raise Refusal(f"Not found: {request.method} {request.path}", 404)

    def speaks(self, exchange):
        return functools.partial(exchange, self)

    def error_headers(self, failure):
        return {} if failure.retry_after is None else {"retry-after": f"{failure.retry_after:g}"}

    def error_status(self, failure):
        return 503 if failure.status == 529 else failure.status

    def _fail(self, http, request, failure):
        request.status = self.error_status(failure)
        if not failure.status:
            http.transport.close()
            return web.Response()
        body = self.error_body(failure) if failure.body is None else failure.body
        return web.Response(
            status=request.status,
            body=body if isinstance(body, bytes) else encode(body),
            headers={"Content-Type": "application/json", **self.error_headers(failure), **failure.headers},
        )

    async def _answer(self, http, exchange):
        request = exchange.request
        reply = self._script.popleft() if self._script else self.default
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Reply) and reply.error_after is not None and not request.stream:
            reply = Failure.overloaded()
        try:
            if isinstance(reply, Failure):
                await _wait(reply)
                return self._fail(http, request, reply)
            exchange.compose(reply)
            streams = request.stream and not reply.unstreamed
            content_type = self.stream_type if streams else "application/json"
            headers = {"Content-Type": content_type, **exchange.headers(), **reply.headers}
            response = web.StreamResponse(headers=headers)
            await (self._stream if streams else self._whole)(http, response, exchange)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        except ConnectionError:
            self.cancelled += 1
        return response

    async def _whole(self, http, response, exchange):
        reply = exchange.reply
        try:
            await _wait(reply)
        finally:  # a client that leaves does not stop an unstreamed generation
            self.billed.append((exchange.model, exchange.tokens))
        if reply.stall_after is not None:
            await asyncio.Future()
        body = encode(exchange.whole())
        response.content_length, exchange.request.status = len(body), 200
        await response.prepare(http)
        await _write(response, body if reply.break_after is None else body[: len(body) // 2], reply)
        if reply.break_after is not None:
            http.transport.close()

    async def _stream(self, http, response, exchange):
        reply, events = exchange.reply, list(exchange.events())
        chunks = [index for index, data in enumerate(events) if isinstance(data, Chunk)]
        end = chunks[-1] + 1 if chunks else len(events) - 1
        fault = next(
            (n for n in (reply.break_after, reply.error_after, reply.stall_after) if n is not None), None
        )
        if fault is not None and fault < len(chunks):
            end = chunks[fault]
        sent = 0
        self.open_streams += 1
        try:
            try:
                await _wait(reply)
                exchange.request.status = 200
                await response.prepare(http)
                for data in events[:end]:
                    if isinstance(data, Chunk):
                        await asyncio.sleep(reply.gap if sent else 0)
                        sent += 1
                    await _write(response, data, reply)
            finally:  # before the closing events, so a client that has seen them finds the bill
                tokens = exchange.tokens
                output = math.ceil(tokens.output * sent / len(chunks)) if chunks else tokens.output
                charged = replace(tokens, output=output, reasoning=min(tokens.reasoning, output))
                self.billed.append((exchange.model, charged))
            if reply.stall_after is not None:
                await asyncio.Future()
            elif reply.break_after is not None:
                http.transport.close()
            else:
                for data in events[end:] if fault is None else [exchange.error_event()]:
                    await _write(response, data, reply)
        finally:
            self.open_streams -= 1


async def _wait(reply):
    await asyncio.sleep(reply.delay)
    while reply.gate and not reply.gate.is_set():
        await asyncio.sleep(0.005)


async def _write(response, data, reply):
    if not reply.byte_at_a_time:
        await response.write(data)
        return
    for index in range(len(data)):
        await response.write(data[index : index + 1])
        # A real pause within a character, so that the reader cannot get it in one piece.
        await asyncio.sleep(0.002 if data[index] > 127 else 0)

"""Sending an answer: its headers, its stream, and signs of life while an engine is slow."""

import asyncio
from contextlib import aclosing, suppress
from decimal import Decimal
from urllib.parse import quote

from aiohttp import web

from router.decide.ticket import Ticket
from router.dialects import DIALECTS
from router.dialects.dialect import EVENT_STREAM
from router.errors import RouterError
from router.gateway import Answer, Gateway
from router.types import DOLLAR

KEEP_ALIVE_SECONDS = 10.0
_PLAIN = "".join(map(chr, range(32, 127)))


def route_headers(ticket: Ticket) -> dict[str, str]:
    decision = ticket.decision
    if decision is None:
        return {}
    offer = decision.option.offer
    headers = {
        "x-route-engine": offer.engine.name,
        "x-route-model": _header_text(offer.model),
        "x-route-mode": decision.mode,
        "x-route-task": ticket.assessment.task_type,
        "x-route-reason": _header_text(decision.reason),
        "x-route-call": decision.worst_case.id,
    }
    if decision.warning:
        headers["x-route-warning"] = _header_text(decision.warning)
    if decision.cap_lowered:
        headers["x-route-max-tokens"] = str(decision.output_cap)
    return headers


def _header_text(text: str) -> str:
    return text if text.isascii() and text.isprintable() else quote(text, _PLAIN, errors="replace")


def whole_response(answer: Answer) -> web.Response:
    headers = {**answer.headers, **route_headers(answer.ticket), "content-type": "application/json"}
    if answer.call:
        headers["x-route-cost"] = f"{(Decimal(answer.call.cost) / DOLLAR).normalize():f}"
    return web.Response(body=answer.reply.body, headers=headers)


class Stream:
    """Its headers wait for the first content, so that a failure can still be a plain error status.

    Clients give up on silence, though, so after a while the headers go out, with signs of life.
    """

    def __init__(self, http: web.Request, ticket: Ticket) -> None:
        self._http, self._ticket = http, ticket
        self._dialect = DIALECTS[ticket.request.format]
        self._response = web.StreamResponse()
        self._spoke = False
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(KEEP_ALIVE_SECONDS, self._check_silence)
        self._sign_of_life: asyncio.Task[None] | None = None

    async def send(self, gateway: Gateway) -> web.StreamResponse:
        try:
            await self._relay(await gateway.serve(self._ticket))
        except RouterError as error:
            if not self._response.prepared:
                raise
            gateway.desk.note_refusal(error)
            await self._response.write(self._dialect.error_event(error))
        finally:
            self._timer.cancel()
            if self._sign_of_life:
                self._sign_of_life.cancel()
        return self._response

    async def _relay(self, answer: Answer) -> None:
        try:
            if not self._response.prepared:
                self._response.headers.update(answer.headers)
                await self._start()
            write = self._response.write
            async with aclosing(answer.events()) as events:
                async for event in events:
                    self._spoke = True
                    await write(event)
        finally:
            await answer.close()

    async def _start(self) -> None:
        self._response.headers.update(route_headers(self._ticket))
        self._response.headers.update(
            {"content-type": EVENT_STREAM, "cache-control": "no-cache", "x-accel-buffering": "no"}
        )
        await self._response.prepare(self._http)

    def _check_silence(self) -> None:
        # A queued call stays silent, since it ends within 30 seconds and may need its 429.
        idle = self._sign_of_life is None or self._sign_of_life.done()
        if not self._spoke and not self._ticket.queued and idle:
            self._sign_of_life = asyncio.create_task(self._keep_alive())
        self._spoke = False
        self._timer = self._loop.call_later(KEEP_ALIVE_SECONDS, self._check_silence)

    async def _keep_alive(self) -> None:
        with suppress(ConnectionError):
            if not self._response.prepared:
                await self._start()
            await self._response.write(self._dialect.keep_alive(self._ticket.request))

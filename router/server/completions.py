"""The paths that agents and SDKs call."""

import asyncio
from contextlib import suppress
from functools import partial

from aiohttp import web

from router.answers import attempt_of
from router.decide.admission import Terms, decide
from router.decide.ticket import Ticket, open_ticket
from router.dialects import DIALECTS
from router.errors import BadRequest, EngineFailure, RouterError
from router.server.replies import Stream, whole_response
from router.server.visits import Visit, json_response
from router.types import Format

READ_IN_A_THREAD = 2 * 2**20
"""Bytes. Reading a larger body would hold up the other streams."""


async def _ticket(visit: Visit, format: Format) -> Ticket:
    http, body = visit.http, await visit.body()
    read = partial(
        DIALECTS[format].read,
        body,
        http.headers,
        query=http.rel_url.raw_query_string,
        model=http.match_info.get("model"),
        stream=http.match_info.get("action") == "streamGenerateContent",
    )
    request = await asyncio.to_thread(read) if len(body) > READ_IN_A_THREAD else read()
    return open_ticket(request, visit.caller(request))


async def complete(format: Format, visit: Visit) -> web.StreamResponse:
    ticket = await _ticket(visit, format)
    if ticket.request.stream:
        if format == "gemini" and visit.http.query.get("alt") != "sse":
            raise BadRequest(
                "Gemini streams are sent as server-sent events only; add ?alt=sse to the address."
            )
        return await Stream(visit.http, ticket).send(visit.gateway)
    return whole_response(await visit.gateway.serve(ticket))


async def count_tokens(format: Format, visit: Visit) -> web.Response:
    """The count of the engine that would serve, if it gives one, or else our estimate. It costs nothing."""
    ticket, desk = await _ticket(visit, format), visit.gateway.desk
    desk.roster.wish(ticket.request.model, False, False)
    tokens = ticket.size.likely
    with suppress(RouterError):
        decision = await desk.look(lambda books: decide(books, desk.roster, ticket, Terms()))
        tokens, attempt = decision.choice.size.likely, attempt_of(ticket, decision)
        attempt.output_cap = None
        with suppress(EngineFailure):
            if reply := await visit.gateway.engines.count_tokens(attempt):
                return web.Response(body=reply.body, content_type="application/json")
    return json_response({"totalTokens" if format == "gemini" else "input_tokens": max(1, tokens)})


async def no_websockets(visit: Visit) -> web.Response:
    """Codex tries one first, and falls back at once on this status."""
    return json_response({"error": {"message": "WebSockets are not served; POST instead."}}, 426)

"""The paths that spend nothing: the models, the decision and the status."""

from urllib.parse import quote

import msgspec
from aiohttp import web
from msgspec.structs import replace

from router.decide.admission import preview
from router.decide.status import status_json, status_of
from router.decide.ticket import decision_json, open_ticket, task_request
from router.errors import BadRequest
from router.server.visits import Visit, json_response
from router.types import LABELS, Billing

_PAYERS: dict[str | None, Billing | None] = {None: None, "paid": "paid", "subscription": "subscription"}


class _Question(msgspec.Struct):
    task: str
    model: str = "auto"
    tools: bool = False
    """Decide as for a request that carries tools."""
    explain: bool = False


async def health(http: web.Request) -> web.Response:
    return json_response({"status": "ok"})


def _model_names(visit: Visit) -> list[str]:
    allowed = visit.caller().engines
    ready = [
        option
        for option in visit.gateway.desk.roster.options
        if not option.offer.engine.missing and (allowed is None or option.offer.engine.name in allowed)
    ]
    engines = [option.offer.engine.name for option in ready]
    return list(dict.fromkeys(["auto", *engines, *(option.offer.bare_model for option in ready)]))


def _model_json(name: str) -> dict[str, object]:
    """With the fields of both OpenAI's list and Anthropic's."""
    return {
        "id": name,
        "object": "model",
        "type": "model",
        "created": 0,
        "created_at": "1970-01-01T00:00:00Z",
        "owned_by": "budget-router",
        "display_name": name,
    }


async def models(visit: Visit) -> web.Response:
    names = _model_names(visit)
    listed = [_model_json(name) for name in names]
    return json_response(
        {"object": "list", "data": listed, "has_more": False, "first_id": names[0], "last_id": names[-1]}
    )


async def model(visit: Visit) -> web.Response:
    name = visit.http.match_info["model"]
    visit.gateway.desk.roster.wish(name, False, False)
    return json_response(_model_json(name))


async def gemini_models(visit: Visit) -> web.Response:
    methods = ["generateContent", "countTokens"]
    listed = [
        {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": methods}
        for name in _model_names(visit)
    ]
    return json_response({"models": listed})


async def route(visit: Visit) -> web.Response:
    try:
        question = msgspec.json.decode(await visit.body(), type=_Question)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(f'{error}; send a body such as {{"task": "review this diff"}}') from None
    if not question.task.strip():
        raise BadRequest("`task` is empty; say what is to be done.")
    desk = visit.gateway.desk
    request = task_request(question.task, question.model)
    if question.tools:
        request.needs |= {"tools"}
    ticket = open_ticket(request, visit.caller())
    decision = await desk.look(lambda books: preview(books, desk.roster, ticket))
    return json_response(decision_json(ticket, decision, explain=question.explain))


async def budget(visit: Visit) -> web.Response:
    """Labels come in the usual headers, or in the query."""
    query = visit.http.query
    labelled = {f"x-route-{label}": quote(query[label]) for label in LABELS if label in query}
    caller = visit.caller(more_headers=labelled)
    if caller.labels.key is None and query.get("key", "").isprintable():
        caller = replace(caller, labels=replace(caller.labels, key=query.get("key") or None))
    if query.get("payer") not in _PAYERS:
        raise BadRequest("`payer` is either paid or subscription.")
    payer = _PAYERS[query.get("payer")]
    status = await visit.gateway.desk.look(lambda books: status_of(books, caller, payer))
    return json_response(status_json(status))

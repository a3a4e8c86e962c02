"""`/v1/jobs`, and the runner that lives as long as the proxy."""

import os
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

import msgspec
from aiohttp import web

from router.errors import BadRequest
from router.gateway import Gateway
from router.jobs import queue
from router.jobs.queue import LONGEST_PAGE, USUAL_PAGE
from router.jobs.runner import Runner
from router.server.visits import Door, Visit, json_response


class _NewJob(msgspec.Struct, forbid_unknown_fields=True):
    task: str
    model: str = "auto"
    max_tokens: Annotated[int, msgspec.Meta(ge=1, le=2**53)] | None = None


class _Page(msgspec.Struct):
    limit: Annotated[int, msgspec.Meta(ge=1, le=LONGEST_PAGE)] = USUAL_PAGE
    after: Annotated[str, msgspec.Meta(pattern="^job_[0-9a-f]+$")] | None = None


def attach(app: web.Application, door: Door, gateway: Gateway) -> None:
    runner = Runner(gateway)

    async def running(_: web.Application) -> AsyncIterator[None]:
        async with runner:
            yield

    if os.environ.get("ROUTER_JOBS", "").strip().lower() != "off":
        app.cleanup_ctx.append(running)
    app.router.add_post("/v1/jobs", door.guarding(partial(_create, runner)))
    app.router.add_get("/v1/jobs", door.guarding(_list))
    app.router.add_get("/v1/jobs/{id}", door.guarding(_show))
    app.router.add_delete("/v1/jobs/{id}", door.guarding(_cancel))
    app.router.add_post("/v1/jobs/{id}/cancel", door.guarding(_cancel))


async def _create(runner: Runner, visit: Visit) -> web.Response:
    try:
        new = msgspec.json.decode(await visit.body(), type=_NewJob)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadRequest(
            f'{str(error)[:200]}; send a body such as {{"task": "review this diff"}}, '
            "with `model` and `max_tokens` if you wish."
        ) from None
    desk, ticket = visit.gateway.desk, queue.job_ticket(new.task, new.model, new.max_tokens, visit.caller())
    job = await desk.change(
        lambda books: queue.receipt(books, queue.submit(books, desk.roster, ticket, new.task))
    )
    if job["reason"] is None:
        runner.wake()
    response = json_response(job, 202)
    response.headers["location"] = f"/v1/jobs/{job['id']}"
    return response


async def _list(visit: Visit) -> web.Response:
    try:
        page = msgspec.convert(dict(visit.http.query), _Page, strict=False)
    except msgspec.ValidationError as error:
        raise BadRequest(f"{error}; `limit` is 1 to {LONGEST_PAGE}, and `after` is a job's id.") from None
    key = visit.caller().labels.key
    return json_response(
        await visit.gateway.desk.look(lambda books: queue.listed(books, key, page.after, page.limit))
    )


async def _show(visit: Visit) -> web.Response:
    job_id, key = visit.http.match_info["id"], visit.caller().labels.key
    return json_response(await visit.gateway.desk.look(lambda books: queue.shown(books, job_id, key)))


async def _cancel(visit: Visit) -> web.Response:
    job_id, key = visit.http.match_info["id"], visit.caller().labels.key
    job = await visit.gateway.desk.change(lambda books: queue.cancel(books, job_id, key))
    return json_response(queue.job_json(job))

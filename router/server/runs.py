"""`/v1/run`: where `route exec` opens a run, and learns what it cost."""

import asyncio
from contextlib import closing

from aiohttp import web
from msgspec.structs import replace

from router.booking import Books
from router.booking.wording import fullness
from router.clients.run_state import EnvironmentBudget, RunState, Served
from router.clients.run_terms import WITHIN
from router.config.settings import Settings
from router.decide.roster import Roster
from router.decide.status import status_of
from router.errors import BadRequest
from router.server.visits import Visit, json_response
from router.store import scopes
from router.store.ledger import open_ledger
from router.types import Caller, Engine, Labels, Micros


async def begin(visit: Visit) -> web.Response:
    """Takes note of the session's cap, which from then on binds every request in it."""
    desk, caller = visit.gateway.desk, _in_session(visit)
    if caller.session_budget is not None:
        await desk.change(lambda books: books.enter(caller))
    return json_response(await desk.look(lambda books: _outlook(books, desk.roster, caller)))


async def state(visit: Visit) -> web.Response:
    """With what the session has used since the time given in the query."""
    desk, caller, since = visit.gateway.desk, _in_session(visit), visit.http.query.get("since", "0")
    if not (since.isascii() and since.isdigit() and len(since) < 19):
        raise BadRequest("`since` is a time in microseconds since 1970, such as an earlier reply's `now`.")
    outlook = await desk.look(lambda books: _outlook(books, desk.roster, caller))
    served = await asyncio.to_thread(_served, desk.roster.settings, caller.labels, int(since))
    return json_response(replace(outlook, served=served))


def _in_session(visit: Visit) -> Caller:
    caller = visit.caller()
    if not caller.labels.session:
        raise BadRequest("A run is known by its session; send the header x-route-session.")
    return caller


def _outlook(books: Books, roster: Roster, caller: Caller) -> RunState:
    def is_allowed(engine: Engine) -> bool:
        barred = (caller.local and not engine.local) or (caller.private and engine.trains_on_prompts)
        return not barred and (caller.engines is None or engine.name in caller.engines)

    status, settings = status_of(books, caller), roster.settings
    allowed = list(filter(is_allowed, (roster.main_option(name).offer.engine for name in settings.engines)))
    paused = status.paused_by
    return RunState(
        now=status.now,
        mode=status.steering.mode,
        reason=f"{fullness(paused)}, so the work is paused." if paused else status.reason,
        engines={engine.name: engine.billing for engine in allowed if not engine.missing},
        takes_login=[engine.name for engine in allowed if settings.engines[engine.name].takes_login],
        environment=[
            EnvironmentBudget(budget.name, budget.limit, budget.per)
            for budget in settings.budgets
            if budget.source == "environment"
        ],
        held=books.ledger.holds.held(
            scopes.labelled("session", caller.labels.session, caller.labels.key)
        ).usd,
    )


def _served(settings: Settings, labels: Labels, since: Micros) -> list[Served]:
    # Two looks into the sessions' index, since a status line asks this after every answer.
    sql = """
        SELECT engine, model, billing, COUNT(*), CAST(SUM(cost) AS BIGINT), CAST(SUM(list_cost) AS BIGINT)
        FROM (
            SELECT * FROM calls WHERE session = ? AND at >= ? UNION ALL
            SELECT * FROM calls WHERE session >= ? AND session < ? AND at + 0 >= ?
        ) AS family
        WHERE outcome <> 'error' AND ? IN ('', key) GROUP BY engine, model, billing ORDER BY MAX(at)
    """
    inner = f"{labels.session}{WITHIN}"
    values = labels.session, since, inner, f"{inner[:-1]};", since, labels.key or ""
    with closing(open_ledger(settings)) as ledger, ledger.transaction(write=False):
        return [Served(*row) for row in ledger.database.execute(sql, values).fetchall()]

"""The web dashboard at `/`. Its cookie is good for the reads here, and for nothing else."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from importlib import import_module
from zlib import crc32

from aiohttp import web

from router.config.home import command
from router.errors import BadRequest, RouterError, Unauthorized
from router.gateway import Gateway
from router.server.dashboard.pages import PRIVATE, dashboard_page, sign_in_page
from router.server.dashboard.sign_ins import LIFETIMES, SignIns, Viewer
from router.server.visits import Door, Handler, Visit, error_response, json_response
from router.types import SECOND, Labels
lazy from router.server.dashboard.views import SlowViews

PERIODS = ("1", "7", "30")


def attach(app: web.Application, door: Door, gateway: Gateway) -> None:
    dashboard = _Dashboard(door, gateway)
    app.router.add_get("/", partial(_privately, dashboard.page))
    app.router.add_get("/dashboard/{view:present|spending|advice}", partial(_privately, dashboard.view))
    app.router.add_post("/dashboard/links", door.guarding(dashboard.new_link))
    app.router.add_post("/dashboard/sign-out", partial(_privately, dashboard.sign_out))
    app.on_cleanup.append(dashboard.close)


class _Dashboard:
    def __init__(self, door: Door, gateway: Gateway) -> None:
        self._door, self._desk = door, gateway.desk
        self._sign_ins = SignIns(door.owner_key)
        self._reader = ThreadPoolExecutor(1, "dashboard")

    async def page(self, http: web.Request) -> web.Response:
        problem = ""
        if "link" in http.query and http.method == "GET":
            try:
                return await self._follow_link(http)
            except Unauthorized as error:
                problem = str(error)  # A browser that is signed in already needs no link.
        try:
            await self._viewer(http)
        except Unauthorized as error:
            if "text/html" not in http.headers.get("accept", ""):
                raise
            return sign_in_page(problem or (str(error) if _cookie_name(http) in http.cookies else ""))
        return dashboard_page()

    async def view(self, http: web.Request) -> web.Response:
        viewer, name = await self._viewer(http), http.match_info["view"]
        desk, loop, days = self._desk, asyncio.get_running_loop(), http.query.get("days", "7")
        if days not in PERIODS:
            raise BadRequest(f"`days` is one of {', '.join(PERIODS)}; `{command()} report` takes any period.")
        # The queries load with the first visit, so that a proxy that nobody watches starts sooner.
        views = await asyncio.to_thread(import_module, "router.server.dashboard.views")
        if name == "present":
            return json_response(await desk.look(lambda books: views.present(books, desk.roster, viewer)))
        labels = Labels(key=viewer.name if viewer else None)
        read = partial(self._slow_views.get, getattr(views, name), desk.roster.settings, labels, int(days))
        return json_response(await loop.run_in_executor(self._reader, read))

    async def new_link(self, visit: Visit) -> web.Response:
        token = await self._desk.change(lambda books: self._sign_ins.issue(books.ledger, "link", visit.key))
        response = json_response({"link": f"?link={token}", "expires_in": LIFETIMES["link"] // SECOND})
        response.headers.update(PRIVATE)
        return response

    async def sign_out(self, http: web.Request) -> web.Response:
        await self._viewer(http)
        token = http.cookies.get(_cookie_name(http), "")
        await self._desk.change(lambda books: self._sign_ins.end(books.ledger, "cookie", token))
        response = web.Response(status=204)
        response.del_cookie(_cookie_name(http))
        return response

    async def close(self, app: web.Application) -> None:
        self._reader.shutdown(wait=False, cancel_futures=True)

    @cached_property
    def _slow_views(self) -> SlowViews:
        return SlowViews()

    async def _follow_link(self, http: web.Request) -> web.Response:
        # Relative, for a proxy that is served under a prefix.
        response = web.Response(status=303, headers={"location": "./"})
        link = http.query["link"]
        cookie = await self._desk.change(lambda books: self._sign_ins.redeem(books.ledger, link))
        response.set_cookie(
            _cookie_name(http),
            cookie,
            max_age=LIFETIMES["cookie"] // SECOND,
            httponly=True,
            samesite="Lax",
            secure=http.secure or http.headers.get("x-forwarded-proto") == "https",
        )
        return response

    async def _viewer(self, http: web.Request) -> Viewer:
        token = http.cookies.get(_cookie_name(http))
        # A gateway in front may add an Authorization header of its own, so the cookie comes first.
        if token:
            return await self._desk.look(lambda books: self._sign_ins.viewer(books.ledger, "cookie", token))
        return (await self._door.let_in(http)).key


async def _privately(handler: Handler, http: web.Request) -> web.StreamResponse:
    try:
        response = await handler(http)
    except RouterError as error:
        response = error_response(error, http, None)
    response.headers.update(PRIVATE)
    return response


def _cookie_name(http: web.Request) -> str:
    """Browsers share cookies between a host's ports, and each port may be another proxy."""
    return f"route-{crc32(http.host.encode(errors='replace')):08x}"

"""Every path that the proxy serves."""

from functools import partial

from aiohttp import web

from router.errors import NotFound
from router.gateway import Gateway
from router.server import completions, dashboard, jobs, lookups, metrics, runs
from router.server.completions import complete, count_tokens
from router.server.visits import Door, Page, Visit
from router.types import Format, Secret

_GEMINI = "/{version:v1|v1beta|v1alpha}/models/{model:.+}"
PAGES: list[tuple[str, str, Page, Format | None]] = [
    ("POST", "/v1/chat/completions", partial(complete, "chat"), "chat"),
    ("POST", "/v1/messages", partial(complete, "messages"), "messages"),
    ("POST", "/v1/messages/count_tokens", partial(count_tokens, "messages"), "messages"),
    ("POST", "/v1/responses", partial(complete, "responses"), "responses"),
    ("GET", "/v1/responses", completions.no_websockets, "responses"),
    (
        "POST",
        _GEMINI + ":{action:generateContent|streamGenerateContent}",
        partial(complete, "gemini"),
        "gemini",
    ),
    ("POST", _GEMINI + ":countTokens", partial(count_tokens, "gemini"), "gemini"),
    ("POST", "/v1/embeddings", partial(complete, "embeddings"), "embeddings"),
    ("GET", "/v1/models", lookups.models, None),
    ("GET", "/v1/models/{model:.+}", lookups.model, None),
    ("GET", "/v1beta/models", lookups.gemini_models, "gemini"),
    ("POST", "/v1/route", lookups.route, None),
    ("POST", "/v1/run", runs.begin, None),
    ("GET", "/v1/run", runs.state, None),
    ("GET", "/v1/budget", lookups.budget, None),
]
_SERVED = (
    "POST /v1/chat/completions, /v1/messages, /v1/messages/count_tokens, /v1/responses, /v1/embeddings, "
    "/v1beta/models/{model}:generateContent (and :streamGenerateContent, :countTokens), /v1/route; "
    "GET /v1/models, /v1/budget, /metrics, /health and / (the dashboard); and /v1/jobs"
)


async def _not_found(visit: Visit) -> web.Response:
    raise NotFound(f"{visit.http.method} {visit.http.path[:200]} is not served here. These are: {_SERVED}.")


def make_app(gateway: Gateway, owner_key: Secret) -> web.Application:
    app, door = web.Application(), Door(gateway, owner_key)
    app.router.add_get("/health", lookups.health)
    for method, path, page, format in PAGES:
        app.router.add_route(method, path, door.guarding(page, format))
    for part in (jobs, metrics, dashboard):
        part.attach(app, door, gateway)
    app.router.add_route("*", "/{path:.*}", door.guarding(_not_found))
    return app

"""The proxy that Claude Code is talking to, if any. Its ledger may be on another machine, so it is asked."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec

from router.config.home import home_folder, known_proxy_key
from router.errors import NoEngine, SettingsError
from router.types import Billing

PATIENCE_SECONDS = 3
_KEY_PREFIX = "sk-route-"


class Proxy(NamedTuple):
    url: str
    headers: dict[str, str]
    """The key and the labels that Claude Code's own requests carry."""
    payer: Billing

    def ask(self, path: str, body: object = None, **terms: str) -> tuple[int, Any]:
        """The status and JSON of the reply. It follows no redirect, so the key goes nowhere else."""
        from http.client import HTTPConnection, HTTPException, HTTPSConnection

        headers = self.headers | {f"x-route-{name}": value for name, value in terms.items()}
        url = urlsplit(self.url)
        place = url.netloc.rpartition("@")[2]
        try:
            kind = HTTPSConnection if url.scheme == "https" else HTTPConnection
            with closing(kind(place, timeout=PATIENCE_SECONDS)) as connection:
                content = None if body is None else msgspec.json.encode(body)
                connection.request(
                    "POST" if content else "GET", url.path.rstrip("/") + path, content, headers
                )
                reply = connection.getresponse()
                return reply.status, msgspec.json.decode(reply.read())
        except (OSError, HTTPException) as error:
            raise NoEngine(f"the proxy at {place} does not answer ({error}); start it again") from None
        except ValueError:
            # The error is not quoted, since it may hold a header with the key.
            raise SettingsError(
                f"{place} does not speak as budget-router; check ANTHROPIC_BASE_URL"
            ) from None

    def __repr__(self) -> str:
        return "<proxy>"


def proxy_in_use(environ: Mapping[str, str], session: str | None) -> Proxy | None:
    """Known by its key, as ROUTER_URL may be set in a shell whose Claude Code goes straight to Anthropic."""
    url = environ.get("ANTHROPIC_BASE_URL", "").strip()
    if not url:
        return None
    pairs = (line.partition(":") for line in environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines())
    lowered = {name.strip().lower(): value.strip() for name, _, value in pairs}
    headers = {name: value for name, value in lowered.items() if name.startswith("x-route-")}
    token = (environ.get("ANTHROPIC_AUTH_TOKEN") or environ.get("ANTHROPIC_API_KEY") or "").strip()
    if "x-route-key" not in headers:
        if not (token.startswith(_KEY_PREFIX) or token == known_proxy_key(home_folder(environ), environ)):
            return None
        headers["x-route-key"] = token
    headers["x-claude-code-session-id"] = quote(session or "")
    return Proxy(url, headers, "paid" if token else "subscription")

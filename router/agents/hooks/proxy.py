"""The proxy that Claude Code is talking to, if any. Its ledger may be on another machine, so it is asked."""

from collections.abc import Mapping
from urllib.parse import quote

from router.agents.remote_proxy import RemoteProxy, parse_url
from router.config.home import home_folder, known_proxy_key
from router.errors import SettingsError
from router.types import Billing, Secret

PATIENCE_SECONDS = 3
_KEY_PREFIX = "sk-route-"


class Proxy(RemoteProxy):
    def __init__(self, url: str, key: Secret, headers: Mapping[str, str], payer: Billing) -> None:
        """With the key and the labels that Claude Code's own requests carry."""
        super().__init__(url, key, timeout=PATIENCE_SECONDS, headers=headers, named_by="ANTHROPIC_BASE_URL")
        self.payer = payer


def proxy_in_use(environ: Mapping[str, str], session: str | None) -> Proxy | None:
    """Known by its key, as ROUTER_URL may be set in a shell whose Claude Code goes straight to Anthropic."""
    url = environ.get("ANTHROPIC_BASE_URL", "").strip()
    if not url:
        return None
    pairs = (line.partition(":") for line in environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines())
    lowered = {name.strip().lower(): value.strip() for name, _, value in pairs}
    headers = {name: quote(value, "%") for name, value in lowered.items() if name.startswith("x-route-")}
    headers["x-claude-code-session-id"] = quote(session or "")
    token = (environ.get("ANTHROPIC_AUTH_TOKEN") or environ.get("ANTHROPIC_API_KEY") or "").strip()
    key = lowered.get("x-route-key")
    if not (key or token.startswith(_KEY_PREFIX) or token == known_proxy_key(home_folder(environ), environ)):
        return None
    try:
        return Proxy(parse_url(url), Secret(key or token), headers, "paid" if token else "subscription")
    except ValueError as error:
        raise SettingsError(f"ANTHROPIC_BASE_URL: {error}") from None

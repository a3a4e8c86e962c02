"""The environment that points any program on the OpenAI, Anthropic or Gemini SDKs at a proxy."""

import os
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from router.agents.remote_proxy import LOOPBACK
from router.config.settings import Settings
from router.types import Micros, Secret

type Changes = dict[str, str | None]
"""To an environment. None unsets a variable."""
PROVIDER = "budget-router"
"""Our name in the agents' lists of providers."""
FOLDER_PREFIX = "budget-router-run-"
"""Of the temporary folder that holds a run's stand-ins and settings."""

_WAYS_AROUND = (
    *("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_BASE", "GEMINI_API_BASE", "CODEX_API_KEY"),
    *("GOOGLE_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE", "GOOGLE_GENAI_USE_GCA"),
)
"""Each outranks our settings in some SDK, which would then go elsewhere, or send another key."""
_LEDGER_SECRETS = ("PGPASSWORD", "PGPASSFILE", "PGSERVICEFILE")
_SHORTEST_KEY = 12
"""A shorter one, such as `none` for a local server, may be some other variable's value by chance."""


class Link(NamedTuple):
    """How a program reaches the proxy."""

    url: str
    key: Secret
    takes_login: bool = False
    """An engine there stands for a Claude subscription."""
    wait: Micros = 0


def sdk_variables(link: Link, environ: Mapping[str, str]) -> Changes:
    url, key = link.url, link.key
    changes: Changes = {
        "ROUTER_URL": url,
        "ROUTER_API_KEY": key,
        "OPENAI_BASE_URL": f"{url}/v1",
        "OPENAI_API_BASE": f"{url}/v1",
        "OPENAI_API_KEY": key,
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": key,
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": key,
    }
    if "ANTHROPIC_CUSTOM_HEADERS" in environ:
        changes["ANTHROPIC_CUSTOM_HEADERS"] = "\n".join(own_headers(environ)) or None
    return changes | {name: None for name in _WAYS_AROUND if name in environ} | _past_web_proxy(url, environ)


def own_headers(environ: Mapping[str, str]) -> list[str]:
    """The lines of ANTHROPIC_CUSTOM_HEADERS, without the key of an outer run."""
    lines = environ.get("ANTHROPIC_CUSTOM_HEADERS", "").splitlines()
    return [line for line in lines if line.strip() and not line.strip().lower().startswith("x-route-key")]


def _past_web_proxy(url: str, environ: Mapping[str, str]) -> Changes:
    """Most SDKs would send even a loopback request to a company's web proxy."""
    host = urlsplit(url).hostname or ""
    in_use = any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in environ)
    spared = environ.get("no_proxy") or environ.get("NO_PROXY") or ""
    if not in_use or host not in LOOPBACK or {host, "*"} & set(spared.split(",")):
        return {}
    return dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join(filter(None, (spared, host))))


def hidden_secrets(settings: Settings, key: Secret, environ: Mapping[str, str]) -> Changes:
    """The proxy's key in place of each engine's, under whatever name, and no password of the ledger's."""
    names = {engine.key_variable for engine in settings.engines.values()} & set(environ)
    keys = {environ[name].strip() for name in names if name and len(environ[name]) >= _SHORTEST_KEY}
    changes: Changes = {name: None for name, value in environ.items() if value.strip() in keys}
    changes |= {name: key for name in names if name}
    # With no PostgreSQL ledger, these are for the database that the program itself works on.
    return changes | dict.fromkeys(_LEDGER_SECRETS if settings.ledger_url else ())


def changed(environ: Mapping[str, str], changes: Changes) -> dict[str, str]:
    return {name: value for name, value in {**environ, **changes}.items() if value is not None}


def search_path(environ: Mapping[str, str]) -> list[str]:
    return environ.get("PATH", os.defpath).split(os.pathsep)

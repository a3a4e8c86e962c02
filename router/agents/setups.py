"""What each coding agent needs, beyond the SDKs' variables, to go through a proxy."""

import json
from collections.abc import Mapping
from typing import Any

from router.agents import claude_code, codex
from router.agents.wiring import PROVIDER, Changes, Link
from router.clients.agents import Agent
from router.errors import SettingsError

GEMINI_AUTH = "gemini-api-key"


def agent_variables(agent: Agent, link: Link, environ: Mapping[str, str]) -> Changes:
    if agent == "claude":
        return claude_code.variables(link, environ)
    if agent == "gemini":
        # Its system settings file would do too, but is ignored unless root owns it.
        return {"GEMINI_CLI_AUTH_OVERRIDE": GEMINI_AUTH}
    if agent == "opencode":
        return {"OPENCODE_CONFIG_CONTENT": json.dumps(opencode_settings(link, _inline_settings(environ)))}
    return codex.variables(environ)


def run_variables(link: Link, environ: Mapping[str, str]) -> Changes:
    """For an agent that a script starts by its path or through npx, and so past its stand-in."""
    return {
        **claude_code.UNAIDED,
        **agent_variables("gemini", link, environ),
        **agent_variables("opencode", link, environ),
    }


def opencode_settings(link: Link, own: Mapping[str, Any]) -> dict[str, Any]:
    """Only providers that lead to the proxy stay enabled: any other would pass by the cap."""

    def options(path: str) -> dict[str, object]:
        patience = {"timeout": False} if link.wait else {}
        return {"baseURL": link.url + path, "apiKey": "{env:ROUTER_API_KEY}", **patience}

    auto = {
        "name": "auto",
        "limit": {"context": 200_000, "output": 32_000},
        "modalities": {"input": ["text", "image", "pdf"], "output": ["text"]},
    }
    providers = {
        PROVIDER: {"npm": "@ai-sdk/openai-compatible", "options": options("/v1"), "models": {"auto": auto}},
        "anthropic": {"options": options("/v1")},
        "openai": {"options": options("/v1")},
        "google": {"options": options("/v1beta")},
    }
    model = f"{PROVIDER}/auto"
    return {
        **own,
        "provider": providers,
        "enabled_providers": list(providers),
        "model": model,
        "small_model": model,
    }


def _inline_settings(environ: Mapping[str, str]) -> dict[str, Any]:
    try:
        settings = json.loads(environ.get("OPENCODE_CONFIG_CONTENT", "").strip() or "{}")
    except ValueError, RecursionError:
        settings = None
    if not isinstance(settings, dict):
        raise SettingsError("OPENCODE_CONFIG_CONTENT is not a plain JSON object; correct it, or unset it.")
    return settings

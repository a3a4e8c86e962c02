"""Pointing Claude Code at a proxy."""

import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from router.agents.hooks.commands import hook_command
from router.agents.project import repository_of
from router.agents.wiring import FOLDER_PREFIX, Changes, Link, own_headers
from router.errors import BadRequest
from router.types import MINUTE

_CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_NO_CLOUD: Changes = {f"CLAUDE_CODE_USE_{cloud}": None for cloud in _CLOUDS}
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"
_HOSTED = "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"
UNAIDED: Changes = {_HOSTED: "1", **_NO_CLOUD}
"""With no `--settings` of ours, this makes it ignore the address and the keys in the user's settings."""
_LONGEST_TIMER = 2**31 - 1
"""Milliseconds. JavaScript fires a longer one at once."""


def is_signed_in(environ: Mapping[str, str]) -> bool:
    """The login itself is never read. On macOS it is in the keychain, and only the account is on file."""
    account_file = Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
    return bool(
        environ.get("CLAUDE_CODE_OAUTH_TOKEN")
        or (_own_folder(environ) / ".credentials.json").exists()
        or _saved(account_file).get("oauthAccount")
    )


def variables(link: Link, environ: Mapping[str, str]) -> Changes:
    # Given a token or a key, it would leave its login aside. Given a key, it would also ask about it.
    on_plan = link.takes_login and is_signed_in(environ)
    headers = [*own_headers(environ), *([f"x-route-key: {link.key}"] if on_plan else [])]
    changes: Changes = {
        "ANTHROPIC_BASE_URL": link.url,
        "ANTHROPIC_API_KEY": None,
        "ANTHROPIC_AUTH_TOKEN": None if on_plan else link.key,
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        _HOSTED: None,
        **_NO_CLOUD,
    }
    if headers:
        changes[_HEADERS] = "\n".join(headers)
    if link.wait:
        changes["API_TIMEOUT_MS"] = str(min((link.wait + 10 * MINUTE) // 1000, _LONGEST_TIMER))
        # Its watchdog drops a stream of nothing but pings after ten minutes, and its retries run out.
        changes["CLAUDE_ENABLE_STREAM_WATCHDOG"] = "0"
    return changes


def with_settings(
    arguments: list[str], changes: Changes, environ: Mapping[str, str], folder: Path
) -> list[str]:
    """An `env` in the user's settings outranks the environment, and only `--settings` outranks that."""
    arguments, given = _without_settings(arguments)
    own_env = given["env"] if isinstance(given.get("env"), dict) else {}
    layers = [*map(_saved, _settings_files(environ)), given]
    ours = {name: value or "" for name, value in changes.items()}
    # The user's headers stay, but not a key among them, which would stand in for the run's.
    for env in (layer["env"] for layer in layers if isinstance(layer.get("env"), dict)):
        if isinstance(env.get(_HEADERS), str):
            keys = set((changes.get(_HEADERS) or "").splitlines()) - set(own_headers(environ))
            ours[_HEADERS] = "\n".join([*own_headers(env), *keys])
    settings = given | {"env": own_env | ours}
    if not any("statusLine" in layer for layer in layers):
        settings["statusLine"] = {"type": "command", "command": hook_command("statusline", environ)}
    # In a file, because the key is in it, and any user can read a command line.
    with tempfile.NamedTemporaryFile("w", dir=folder, prefix="claude-", suffix=".json", delete=False) as file:
        json.dump(settings, file)
    return ["--settings", file.name, *arguments]


def _without_settings(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """It heeds only the last `--settings`, so the user's are taken into ours."""
    kept, given, rest = [], {}, iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name == "--settings":
            given = _given(value if equals else next(rest, ""))
        else:
            kept += [argument, *rest] if argument == "--" else [argument]
    return kept, given


def _given(text: str) -> dict[str, Any]:
    # Its hint for resuming a session names our file, which went with that run.
    if re.search(rf"/{FOLDER_PREFIX}\w+/claude-\w+\.json$", text) and not Path(text).exists():
        return {}
    try:
        settings = json.loads(text if text.lstrip().startswith("{") else Path(text).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise BadRequest(
            f"Claude Code's --settings: {error}; give it a JSON object, or a file of one."
        ) from None
    if not isinstance(settings, dict):
        raise BadRequest("Claude Code's --settings: give it a JSON object, or a file of one.")
    return settings


def _own_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _settings_files(environ: Mapping[str, str]) -> list[Path]:
    """Each outranks those before it."""
    projects = dict.fromkeys((repository_of(Path.cwd()) or Path.cwd(), Path.cwd()))
    names = ("settings.json", "settings.local.json")
    return [_own_folder(environ) / names[0], *(top / ".claude" / name for top in projects for name in names)]


def _saved(file: Path) -> dict[str, Any]:
    """A damaged file is for Claude Code to complain of."""
    try:
        saved = json.loads(file.read_bytes())
    except OSError, ValueError, RecursionError:
        return {}
    return saved if isinstance(saved, dict) else {}

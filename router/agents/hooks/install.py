"""Adds the hooks to Claude Code's settings, and takes them out again."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from router.agents.hooks.commands import hook_command, is_ours
from router.agents.hooks.files import write_whole
from router.agents.hooks.guard import SUB_AGENT_TOOLS
from router.dialects.fields import SAFE_DEPTH, is_too_deep
from router.errors import SettingsError

Json = dict[str, Any]

IN_BACKGROUND = "PostToolBatch"
HOOKS = (
    ("PreToolUse", "|".join(SUB_AGENT_TOOLS), "guard"),
    ("Stop", None, "record"),
    # A sub-agent can outlast the turn, and an interrupted turn has no Stop.
    ("SubagentStop", None, "record"),
    ("SessionEnd", None, "record"),
    # So that a turn which runs all night is counted, and raises its alerts, as it goes.
    (IN_BACKGROUND, None, "record"),
    ("UserPromptExpansion", "budget", "budget"),
)
TIMEOUT_SECONDS = 30
REDRAW_SECONDS = 10
"""A turn can be booked just after its last redraw, and other sessions spend too."""
MOST_SETTINGS_BYTES = 10 * 2**20
_SIGNATURE = "<!-- Written by budget-router's `hook install`. -->"
_SLASH_COMMAND = f"""---
description: Show the routing mode and the budgets
disable-model-invocation: true
---
{_SIGNATURE}
A hook answers this command without calling a model, but it did not run. Tell the user that hooks are off or
failing here, and that budget-router's `status` command shows the budgets in a terminal.
"""


class Outcome(NamedTuple):
    changed: list[Path]
    notes: list[str]


def claude_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()


def install(file: Path, environ: Mapping[str, str]) -> Outcome:
    before, slash, notes = _read(file), _slash_command_file(file), []
    own_slash = _is_users(slash)
    wanted: dict[str, Json] = {}
    for event, matcher, name in HOOKS:
        if not (name == "budget" and own_slash):
            hook = {"type": "command", "command": hook_command(name, environ), "timeout": TIMEOUT_SECONDS}
            if event == IN_BACKGROUND:
                hook["async"] = True
            wanted[event] = {**({"matcher": matcher} if matcher else {}), "hooks": [hook]}
    after = before | {"hooks": _hooks_with(before, wanted)}
    line, ours = before.get("statusLine"), hook_command("statusline", environ)
    if not line or is_ours(line):
        after["statusLine"] = {
            "refreshInterval": REDRAW_SECONDS,
            **(line or {}),
            "type": "command",
            "command": ours,
        }
    else:
        notes.append(f"Your own status line is kept. To show ours too, have it pipe its input to: {ours}")
    if own_slash:
        notes.append(f"Your own /budget, {slash}, is kept.")
    if before.get("disableAllHooks"):
        notes.append("No hook runs until you remove `disableAllHooks` from the settings.")
    changed = _save(file, before, after)
    if not own_slash and not (slash.exists() and slash.read_bytes() == _SLASH_COMMAND.encode()):
        write_whole(slash, _SLASH_COMMAND.encode())
        changed.append(slash)
    return Outcome(changed, notes)


def uninstall(file: Path) -> Outcome:
    before, slash = _read(file), _slash_command_file(file)
    after, hooks = dict(before), _hooks_with(before, {})
    if hooks:
        after["hooks"] = hooks
    elif before.get("hooks"):
        del after["hooks"]
    if is_ours(before.get("statusLine")):
        del after["statusLine"]
    changed = _save(file, before, after)
    if slash.exists() and not _is_users(slash):
        slash.unlink()
        changed.append(slash)
    return Outcome(changed, [])


def _hooks_with(settings: Json, wanted: Mapping[str, Json]) -> Json:
    """The user's own hooks as they are, and of ours only the wanted ones."""
    hooks: Json = dict(settings.get("hooks") or {})
    for event in dict.fromkeys(event for event, _, _ in HOOKS):
        before, groups = hooks.get(event) or [], []
        for group in before:
            theirs = [hook for hook in group.get("hooks", ()) if not is_ours(hook)]
            if group == wanted.get(event) or theirs == group.get("hooks", []):
                groups.append(group)
            elif theirs:
                groups.append(group | {"hooks": theirs})
        if event in wanted and wanted[event] not in groups:
            groups.append(wanted[event])
        if groups:
            hooks[event] = groups
        elif before:
            del hooks[event]
    return hooks


def _slash_command_file(settings_file: Path) -> Path:
    return settings_file.parent / "commands" / "budget.md"


def _is_users(slash: Path) -> bool:
    skill = slash.parent.with_name("skills") / slash.stem
    return _SIGNATURE.encode() not in slash.read_bytes() if slash.exists() else skill.exists()


def _read(file: Path) -> Json:
    def refuse(problem: str) -> NoReturn:
        raise SettingsError(f"{file}: {problem}. Nothing was changed; mend the file, and run this again.")

    def without_repeats(pairs: list[tuple[str, Any]]) -> Json:
        found: Json = {}
        for name, value in pairs:
            if name in found:
                refuse(f"{name[:80]!r} appears twice in one object, and one of the two would be lost")
            found[name] = value
        return found

    if file.exists() and file.stat().st_size > MOST_SETTINGS_BYTES:
        refuse(f"it is larger than the limit of {MOST_SETTINGS_BYTES // 2**20} MB")
    content = file.read_bytes() if file.exists() else b""
    try:
        settings = json.loads(content, object_pairs_hook=without_repeats) if content.strip() else {}
    except json.JSONDecodeError as error:
        refuse(f"line {error.lineno} is not JSON, which has no comments or trailing commas ({error.msg})")
    except UnicodeDecodeError:
        refuse("it is not saved as UTF-8")
    except ValueError, RecursionError:
        refuse("it is nested too deeply, or holds a number that is too long")
    if not isinstance(settings, dict):
        refuse("the settings must be one JSON object, {...}")
    if is_too_deep(settings):
        refuse(f"it is nested past the limit of {SAFE_DEPTH} levels")
    hooks = settings.get("hooks") or {}
    if not isinstance(hooks, dict):
        refuse("`hooks` must be an object, with a list for each event")
    for event, _, _ in HOOKS:
        groups = hooks.get(event) or []
        if not isinstance(groups, list) or not all(
            isinstance(group, dict) and isinstance(group.get("hooks", []), list) for group in groups
        ):
            refuse(f'`hooks.{event}` must be a list like [{{"hooks": [...]}}]')
    return settings


def _save(file: Path, before: Json, after: Json) -> list[Path]:
    if after == before:
        return []
    text = json.dumps(after, indent=2, ensure_ascii=False) + "\n"
    # Half a surrogate pair has no UTF-8, and its backslash form is JSON's own.
    write_whole(file, text.encode(errors="backslashreplace"))
    return [file]

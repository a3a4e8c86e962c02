"""One run of a hook, from standard input to its answer."""

import json
import os
import sys
from collections.abc import Mapping

from router.agents.hooks.events import HookEvent, read_event
from router.agents.hooks.proxy import proxy_in_use
from router.errors import BadRequest, RouterError
lazy from router.agents.hooks.guard import guard
lazy from router.agents.hooks.record import record
lazy from router.agents.hooks.views import budget_text, status_line
lazy from router.store.calls import call_json

FAILED = 1
"""Claude Code shows this failure and carries on. At status 2 it would block the tool, or refuse to stop."""


def run(name: str, *, as_json: bool = False) -> int:
    """Gives the exit status."""
    try:
        event = read_event(b"" if sys.stdin.isatty() else sys.stdin.buffer.read())
        answer = _answer(name, event, os.environ, as_json=as_json)
    except (RouterError, OSError) as error:
        return fail(name, error)
    if answer is not None:
        _say(answer)
    return 0


def fail(name: str, error: Exception) -> int:
    """Says why in one line, in the place where Claude Code shows it."""
    why = f"budget-router: {' '.join(str(error).split())}"
    if name in ("statusline", "budget"):
        _say(why if name == "statusline" else _shown_instead(why))
        return 0
    print(why, file=sys.stderr)
    return FAILED


def _answer(name: str, event: HookEvent, environ: Mapping[str, str], *, as_json: bool) -> object:
    proxy = proxy_in_use(environ, event.session_id)
    if name == "guard":
        return guard(event, proxy, environ)
    if name == "record":
        booked = record(event, proxy, environ)
        if not as_json:
            return None
        return list(map(call_json, booked))
    if name == "budget":
        return _shown_instead(budget_text(event, proxy, environ))
    if name != "statusline":
        raise BadRequest(f"there is no hook {name[:80]!r}; run `hook install` again")
    if as_json:
        return {"line": status_line(event, proxy, {**environ, "NO_COLOR": "1"})}
    return status_line(event, proxy, environ)


def _shown_instead(text: str) -> dict[str, str]:
    """The user sees the reason for a blocked prompt, and no model is called."""
    return {"decision": "block", "reason": text}


def _say(answer: object) -> None:
    text = answer if isinstance(answer, str) else json.dumps(answer)
    # Claude Code reads UTF-8, whatever the locale.
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()

"""Whether a new sub-agent may start."""

from collections.abc import Mapping

from router.agents.hooks.events import HookEvent
from router.agents.hooks.gauges import Gauge, Gauges, read_gauges
from router.agents.hooks.proxy import Proxy
from router.agents.hooks.record import record
from router.config.home import command
from router.errors import RouterError
from router.types import Caller

ASK_FROM, BLOCK_FROM = 90, 100
SUB_AGENT_TOOLS = ("Agent", "Task", "Workflow")


def guard(event: HookEvent, proxy: Proxy | None, environ: Mapping[str, str]) -> dict[str, object]:
    """Empty for no objection: "allow" would override the user's own permission rules."""
    if event.tool_name not in (*SUB_AGENT_TOOLS, None):
        return {}
    notices = []
    if event.transcript and not proxy:
        # The reply that asks for the sub-agent may itself be what fills the budget.
        try:
            record(event, None, environ)
        except (RouterError, OSError) as error:
            notices.append(f"budget-router could not book the latest usage: {error}")
    gauges = read_gauges(event, proxy, environ)
    # A new sub-agent starts with a bucket of its own, unless the whole run is labelled as one agent.
    tight = [g for g in gauges.limiting if g.percent >= ASK_FROM and (g.per != "agent" or g.label)]
    answer: dict[str, object] = {}
    if tight and not (proxy and _would_be_free(event, proxy, gauges)):
        spent = next((g for g in tight if g.percent >= BLOCK_FROM and g.stops_work), None)
        if spent:
            # For the user's eyes only: an agent would try the command.
            notices.append(f"A sub-agent was blocked. {spent.fullness}. {_remedy(spent, proxy)}")
        answer["hookSpecificOutput"] = {
            "hookEventName": "PreToolUse",
            "permissionDecision": "deny" if spent else "ask",
            "permissionDecisionReason": _blocked(spent) if spent else _asked(tight[0]),
        }
    return answer | ({"systemMessage": " ".join(notices)} if notices else {})


def _would_be_free(event: HookEvent, proxy: Proxy, gauges: Gauges) -> bool:
    # The hook has no login to show, so the proxy cannot offer the subscription, which serves until free_only.
    if gauges.paused or (proxy.payer == "subscription" and gauges.mode != "free_only"):
        return False
    model = event.model.removesuffix("[1m]") if isinstance(event.model, str) else "auto"
    question = {"task": "a sub-agent's work", "model": model, "tools": True}
    try:
        decision = proxy.json("POST", "/v1/route", question, Caller(mode=gauges.mode, task="coding"))
    except RouterError:
        return False
    return bool(decision["ready"]) and decision["estimated_cost"] == 0


def _asked(gauge: Gauge) -> str:
    return (
        f"{gauge.fullness}, and a sub-agent would draw on it. "
        "It usually costs less to do the work in this conversation."
    )


def _blocked(gauge: Gauge) -> str:
    return (
        f"{gauge.fullness}, so no new sub-agent may start. Do not try again. If little is left to do, finish "
        "it in this conversation; otherwise stop, and tell the user what remains and why."
    )


def _remedy(gauge: Gauge, proxy: Proxy | None) -> str:
    if gauge.source == "provider":
        remedy = "Wait for it to reset"
    else:
        remedy = f"See `{command()} budget --help` in another terminal to raise it"
    return (
        f"{remedy}."
        if proxy
        else f"{remedy}, or carry on with free engines: `{command()} exec -- claude -c`."
    )

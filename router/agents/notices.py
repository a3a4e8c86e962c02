"""What a run says at its start and at its end."""

import shlex

from router.agents.run import Run
from router.budget.windows import format_duration
from router.clients.run_state import RunState, Served
from router.config.home import command
from router.pricing.money import format_usd, to_usd


def greeting(run: Run, state: RunState, *, on_plan: bool) -> list[str]:
    def billed(billing: str) -> list[str]:
        return [name for name, own in state.engines.items() if own == billing]

    payers = {
        "Your Claude subscription pays for {}.": state.takes_login if on_plan else [],
        "API keys pay for {}.": billed("paid"),
        "Free: {}.": billed("free"),
    }
    who_pays = " ".join(text.format(", ".join(names)) for text, names in payers.items() if names)
    lines = [
        f"Mode {state.mode}. {state.reason}",
        who_pays or f"No engine is ready for this run; `{command()} doctor` says what to set.",
    ]
    if state.takes_login and not on_plan and not billed("paid"):
        lines.append("To use a Claude subscription, sign in to Claude Code first, outside this run.")
    if run.cap:
        session = shlex.quote(run.terms.session or "")
        waits = f"pauses for up to {format_duration(run.terms.wait)}" if run.terms.wait else "pauses"
        then = "moves to free engines as that nears" if run.cap.then_free else f"then {waits}"
        lines.append(
            f"This run may spend {format_usd(run.cap.usd)}, and {then}. "
            f"To allow more: {command()} budget override AMOUNT --name session_cap --session {session}"
        )
        if on_plan:
            lines.append("Calls on your subscription cost $0, so they do not count towards that cap.")
    return lines


def farewell(run: Run, state: RunState) -> list[str]:
    subject = "Meanwhile, this run's session" if run.shares_session else "This run"
    total = format_usd(sum(served.cost for served in state.served))
    lines = [f"{subject} cost {total}" + (":" if state.served else ", with no calls.")]
    lines += [f"  {_line(served)}" for served in sorted(state.served, key=lambda served: -served.cost)]
    if state.held:
        lines.append(f"Calls still in flight may add up to {format_usd(state.held)}.")
    return lines


def _line(served: Served) -> str:
    cost = {
        "paid": format_usd(served.cost),
        "subscription": f"on your subscription ({format_usd(served.list_cost)} at list prices)",
        "free": "free",
    }
    calls = f"{served.calls:,} call{'s' * (served.calls != 1)}"
    return (
        f"{served.engine} {served.model.partition('/')[2] or served.model}: {calls}, {cost[served.billing]}"
    )


def farewell_json(run: Run, state: RunState, status: int) -> dict[str, object]:
    return {
        "session_id": run.terms.session,
        "exit_status": status if status >= 0 else 128 - status,
        "mode": state.mode,
        "cost_usd": to_usd(sum(served.cost for served in state.served)),
        "held_usd": to_usd(state.held),
        "engines": [
            {
                "engine": served.engine,
                "model": served.model,
                "billing": served.billing,
                "calls": served.calls,
                "cost_usd": to_usd(served.cost),
                "list_cost_usd": to_usd(served.list_cost),
            }
            for served in state.served
        ],
    }

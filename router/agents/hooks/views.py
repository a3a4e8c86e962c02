"""The status line, and what /budget shows."""

import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from router.agents.hooks.events import HookEvent
from router.agents.hooks.gauges import Gauge, Gauges, read_gauges
from router.agents.hooks.proxy import Proxy
from router.agents.transcript_lines import latest
from router.budget.windows import roughly
from router.errors import RouterError
from router.types import DAY, SECOND

_GREEN, _YELLOW, _RED = 32, 33, 31


def status_line(event: HookEvent, proxy: Proxy | None, environ: Mapping[str, str]) -> str:
    gauges = read_gauges(event, proxy, environ)
    parts = [_mode(gauges), _last_engine(event, proxy, gauges)]
    if limiting := gauges.limiting:
        fullest = limiting[0]
        percent = f"{int(fullest.percent):,}%"
        if not environ.get("NO_COLOR"):
            colour = _GREEN if fullest.percent < 50 else _YELLOW if fullest.percent < 90 else _RED
            percent = f"\x1b[{colour}m{percent}\x1b[0m"
        amounts = f" ({fullest.amounts})" if fullest.unit == "usd" else ""
        parts.append(f"{_plain(fullest.title)} {percent}{amounts}")
    return " · ".join(filter(None, parts))


def budget_text(event: HookEvent, proxy: Proxy | None, environ: Mapping[str, str]) -> str:
    gauges = read_gauges(event, proxy, environ)
    lines = [f"Mode: {_mode(gauges)}", *map(_budget_line, gauges.budgets)]
    if engine := _last_engine(event, proxy, gauges):
        lines.append(f"Last answer: {engine}")
    if not proxy:
        lines.append("This session does not go through the proxy, so it is counted but not routed or capped.")
    return "\n".join(lines)


def _mode(gauges: Gauges) -> str:
    return "paused" if gauges.paused else gauges.mode


def _budget_line(gauge: Gauge) -> str:
    if gauge.limit is None:
        return _plain(f"Budget '{gauge.name}' has no limit ({gauge.amounts} used)")
    line = gauge.fullness + (f" per {gauge.window}" if gauge.window else "")
    if gauge.resets_at and gauge.used:
        wait = datetime.fromisoformat(gauge.resets_at).timestamp() - time.time()
        line += f"; {'resets' if gauge.source == 'provider' else 'starts to free up'} in "
        line += roughly(int(wait * SECOND))
    return _plain(line)


def _last_engine(event: HookEvent, proxy: Proxy | None, gauges: Gauges) -> str | None:
    """The transcript gives the model, since the proxy's latest call may have been a title or a sub-agent."""
    model = latest(event.transcript).model if event.transcript else None
    if model is None:
        return None
    engine = gauges.engine if model.startswith("claude") else None
    if proxy:
        with suppress(RouterError):
            for served in proxy.json("GET", f"/v1/run?since={time.time_ns() // 1000 - DAY}")["served"]:
                if model.startswith(served["model"].partition("/")[2]):
                    engine = served["engine"]
    return _plain(f"{engine} {model}" if engine else model)


def _plain(text: str) -> str:
    return "".join(filter(str.isprintable, text))

"""A report's words and cells, and its forms that are plain text: Markdown and CSV."""

import csv
import re
import sys
from collections.abc import Callable, Iterator
from datetime import tzinfo

from router.booking.wording import fullness
from router.budget.windows import to_datetime
from router.decide.status import Status
from router.pricing.money import format_usd
from router.reports.cells import guarded
from router.reports.filters import given
from router.reports.report import Report, share
from router.reports.session import Session
from router.reports.totals import TIMES, Breakdown, Totals, totals_json
from router.types import DOLLAR, Labels, Micros, Nanos

HEADINGS = ("Calls", "Input", "Output", "Cache read", "Cache write", "Cost", "Share")
_STEPS = "▁▂▃▄▅▆▇█"


def printable(text: str) -> str:
    """A label cannot move the cursor, or start a new line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def local_time(at: Micros, zone: tzinfo) -> str:
    return f"{to_datetime(at).astimezone(zone):%Y-%m-%d %H:%M}"


def title(report: Report, labels: Labels) -> list[str]:
    """The period, and then any labels."""
    since, until = report.period
    start, end = local_time(since, report.zone), local_time(until - 1, report.zone)
    if start.endswith("00:00"):
        start, end = start[:10], end[:10] if end.endswith("23:59") or report.ongoing else end
    span = start if start == end else f"{start} to {end.removeprefix(start[:11]) if ':' in start else end}"
    chosen = ", ".join(f"{label} {printable(value)}" for label, value in given(labels).items())
    return [f"{span} ({str(report.zone).removeprefix('Etc/')})", *[chosen] * bool(chosen)]


def cents(cost: Nanos) -> str:
    """For a column, where the points should line up."""
    whole = (abs(cost) + DOLLAR // 200) // (DOLLAR // 100)
    return "<$0.01" if cost and not whole else f"{'-' * (cost < 0)}${whole // 100:,}.{whole % 100:02}"


def table_rows(breakdown: Breakdown, count: Callable[[int], str]) -> Iterator[list[str]]:
    """The last is the total."""
    rows = [(printable(group.name or "(none)"), group.totals) for group in breakdown.groups]
    if breakdown.others:
        rows.append((f"({breakdown.others:,} more)", breakdown.rest))
    money = cents if breakdown.total.cost >= DOLLAR else format_usd
    for name, totals in (*rows, ("Total", breakdown.total)):
        tokens = (
            totals.input_tokens,
            totals.output_tokens,
            totals.cache_read_tokens,
            totals.cache_create_tokens,
        )
        cost = f"{'~' if totals.estimated_part else ''}{money(totals.cost)}"
        yield [name, f"{totals.calls:,}", *map(count, tokens), cost, f"{share(totals, breakdown.total):.0f}%"]


def spark(costs: list[Nanos | None], most: Nanos) -> str:
    return "".join("·" if cost is None else _STEPS[cost * 7 // max(most, 1)] for cost in costs)


def timeline_rows(session: Session) -> list[tuple[str, str]]:
    most = max(cost or 0 for costs in session.timeline.values() for cost in costs)
    return [(printable(agent or "(none)"), spark(costs, most)) for agent, costs in session.timeline.items()]


def notes(report: Report) -> Iterator[str]:
    total, routing = report.breakdown.total, report.routing_saving
    if total.cache_saving > 0:
        read = 100 * total.cache_read_tokens // max(total.prompt_tokens, 1)
        yield f"The prompt cache saved {format_usd(total.cache_saving)}, serving {read}% of prompt tokens."
    elif total.cache_saving:
        yield f"The prompt cache cost {format_usd(-total.cache_saving)} more than it saved."
    if total.reused:
        yield f"The answer cache saved {format_usd(total.reuse_saving)} on {_some(total.reused, 'call')}."
    if report.baseline and routing and report.baseline.cost:
        verdict = f"saved {format_usd(routing)}" if routing >= 0 else f"cost {format_usd(-routing)} more"
        model = report.baseline.model.partition("/")[2] or report.baseline.model
        yield f"Routing {verdict}: these tokens list at {format_usd(report.baseline.cost)} on {model}."
    if total.plan_value:
        yield f"A subscription covered {format_usd(total.plan_value)} more, at list price."
    if total.failures:
        yield f"Not counted: {_some(total.failures, 'failed attempt')}, at no cost."
    if total.estimated_part:
        calls = _some(total.estimated_calls, "call")
        yield f"~ {format_usd(total.estimated_part)} is estimated: the provider sent no count for {calls}."


def estimate_note(session: Session) -> Iterator[str]:
    if session.estimate:
        off = (session.actual - session.estimate) / session.estimate
        yield (
            f"Estimated before each call: {format_usd(session.estimate)}. "
            f"Actual: {format_usd(session.actual)} ({off:+.0%})."
        )


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def markdown(report: Report, labels: Labels, session: Session | None, status: Status | None) -> Iterator[str]:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&#~!])", r"\\\1", printable(text))

    yield f"## Usage, {escaped(', '.join(title(report, labels)))}"
    for by, breakdown in breakdowns(report, session).items():
        yield from ("", f"| {by.title()} | {' | '.join(HEADINGS)} |", f"|---|{'--:|' * len(HEADINGS)}")
        for row in table_rows(breakdown, "{:,}".format):
            yield f"| {' | '.join(map(escaped, row))} |"
    lines = list(notes(report))
    if session and status:
        yield from ("", "| Agent | Timeline |", "|---|---|")
        yield from (f"| {escaped(agent)} | `{line}` |" for agent, line in timeline_rows(session))
        lines += [*(f"{fullness(each.standing)}." for each in status.budgets), *estimate_note(session)]
    yield from ("", *(f"- {escaped(line)}" for line in lines))


def breakdowns(report: Report, session: Session | None) -> dict[str, Breakdown]:
    shown: dict[str, Breakdown] = {report.by: report.breakdown}
    if session:
        shown.setdefault("agent", session.agents)
        if any(group.name for group in session.waves.groups):
            shown.setdefault("wave", session.waves)
    return shown


def write_csv(report: Report) -> None:
    """No row of totals, so that a column's sum is right."""
    breakdown, writer = report.breakdown, csv.writer(sys.stdout)
    writer.writerow((report.by, *totals_json(Totals()), "percent"))
    rows = [(group.name or "", group.totals) for group in breakdown.groups]
    for name, totals in (*rows, *[(f"({breakdown.others} more)", breakdown.rest)] * bool(breakdown.others)):
        cell = name if not name or report.by in TIMES else guarded(name)
        figures = (f"{n:.9f}" if isinstance(n, float) else n for n in totals_json(totals).values())
        writer.writerow((cell, *figures, f"{share(totals, breakdown.total):.2f}"))

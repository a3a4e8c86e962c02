"""A report in the terminal."""

from collections.abc import Iterator, Mapping

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from router.cli.report_texts import (
    HEADINGS,
    breakdowns,
    estimate_note,
    local_time,
    notes,
    table_rows,
    timeline_rows,
    title,
)
from router.cli.status import budgets_view
from router.cli.terminal import console, plain_table
from router.config.home import command
from router.decide.status import Status
from router.pricing.money import format_usd
from router.reports.report import Report
from router.reports.session import Session
from router.reports.totals import Breakdown
from router.types import Labels, Nanos

CHART_ROWS, WIDEST_BAR = 5, 6
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def show_report(report: Report, labels: Labels, session: Session | None, status: Status | None) -> None:
    screen, total = console(), report.breakdown.total
    period, *chosen = title(report, labels)
    if not total.calls and not total.failures:
        where = chosen if labels.session else [period, *chosen]
        screen.print(f"No calls: {', '.join(where)}.")
        screen.print(
            f"Look further back with `{command()} report 90 --by session`, or `{command()} import` a log."
        )
        return
    cost = f"{'~' if total.estimated_part else ''}{format_usd(total.cost)}"
    screen.print(Text.assemble((cost, "bold"), f" spent, {period}", *(f"\nFor {each}" for each in chosen)))
    parts: list[RenderableType] = [
        _table(by, breakdown, screen.width) for by, breakdown in breakdowns(report, session).items()
    ]
    lines = list(notes(report))
    if session and status:
        parts += [
            _timeline(session, report),
            budgets_view(status) if status.budgets else "It has no budget of its own.",
        ]
        lines[:0] = estimate_note(session)
    elif total.cost and len(report.trend) > 1:
        parts.append(Text("\n").join(chart(report.trend, report.trend_unit, screen.width)))
    for part in (*parts, *["\n".join(lines)] * bool(lines)):
        screen.print()
        screen.print(part)


def compact(count: int) -> str:
    """In five characters at most."""
    figure = float(count)
    for suffix in ("", "k", "M", "B", "T"):
        if figure < 999.5:
            return f"{figure:.1f}{suffix}" if suffix and figure < 99.95 else f"{figure:.0f}{suffix}"
        figure /= 1000
    return f"{count:.0e}"


def _table(by: str, breakdown: Breakdown, width: int) -> Table:
    rows = list(table_rows(breakdown, compact))
    headings = [f"\n{heading}" if " " not in heading else heading.replace(" ", "\n") for heading in HEADINGS]
    table = plain_table(f"\n{by.title()}", *(f">{heading}" for heading in headings))
    needed = sum(max(6, *map(len, column)) + 2 for column in zip(*rows, strict=True))
    table.collapse_padding = needed > width + 2
    if by == "session":
        # The start of an id is enough for --session.
        room = width - sum(max(6, *map(len, column)) + 1 for column in list(zip(*rows, strict=True))[1:])
        short = [row[0] if len(row[0]) <= room else f"{row[0][: room - 1]}…" for row in rows]
        if len(set(short)) == len(short):
            rows = [[name, *row[1:]] for name, row in zip(short, rows, strict=True)]
    for row in rows:
        table.add_row(*row, style="bold" if row is rows[-1] else None)
    return table


def chart(costs: Mapping[str, Nanos], unit: str, width: int, rows: int = CHART_ROWS) -> Iterator[Text]:
    """Columns, with the highest figure on the axis. If there is no room for all, the latest."""
    margin = len(format_usd(max(costs.values()))) + 2
    names = list(costs)[-max(1, width - margin) :]
    most = max(1, *(costs[name] for name in names))
    step = max(1, min(WIDEST_BAR, (width - margin) // len(names)))
    heights = [-(-costs[name] * rows * 8 // most) for name in names]
    yield Text(f"Cost by {unit}", "bold")
    for row in reversed(range(rows)):
        cells = (_EIGHTHS[max(0, min(8, height - row * 8))] for height in heights)
        axis = f"{format_usd(most)} ┤" if row == rows - 1 else "│"
        bars = "".join((cell * max(1, step - 1)).ljust(step) for cell in cells)
        yield Text.assemble((axis.rjust(margin), "dim"), (bars.rstrip(), "cyan"))
    marks = [{"hour": name[-5:], "month": name}.get(unit, name[5:]) for name in names]
    every = len(marks[0]) // step + 1
    axis = "".join(mark.ljust(every * step) for mark in marks[::every])
    yield Text((" " * margin + axis)[: width + 1].rpartition(" ")[0].rstrip(), "dim")


def _timeline(session: Session, report: Report) -> Table:
    start, end = (local_time(at, report.zone) for at in (session.period.since, session.period.until - 1))
    if start[:10] == end[:10]:
        start, end = start[11:], end[11:]
    rows = timeline_rows(session)
    table = plain_table("Timeline", f"{start} ".ljust(len(rows[0][1]) - len(end)) + end)
    table.columns[1].no_wrap = True
    for agent, line in rows:
        cells = Text(line, "cyan")
        cells.highlight_regex("·+", "dim white")
        table.add_row(agent, cells)
    return table

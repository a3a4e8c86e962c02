"""One session: its agents and waves, when each worked, and how its estimates held."""

from typing import NamedTuple

from router.budget.windows import iso
from router.errors import BadRequest
from router.pricing.money import to_usd
from router.reports.queries import Selection, Slices
from router.reports.report import groups_json
from router.reports.totals import Breakdown, Period
from router.store.ledger import Ledger
from router.types import SECOND, Nanos

SLICES = 40


class Session(NamedTuple):
    id: str
    period: Period
    agents: Breakdown
    waves: Breakdown
    slices: Slices
    timeline: dict[str | None, list[Nanos | None]]
    """For each agent, the cost in each slice of time. None where it made no call."""
    estimate: Nanos
    actual: Nanos
    """The cost of the paid calls that had an estimate."""


def full_id(ledger: Ledger, start: str) -> str:
    """The one session whose id is this, or starts so. With none, the text as it came."""
    with ledger.transaction(write=False):
        if ledger.database.execute("SELECT 1 FROM calls WHERE session = ? LIMIT 1", (start,)).fetchone():
            return start
        sql = "SELECT DISTINCT session FROM calls WHERE session > ? AND SUBSTR(session, 1, ?) = ? LIMIT 2"
        found = [row[0] for row in ledger.database.execute(sql, (start, len(start), start)).fetchall()]
    if len(found) > 1:
        raise BadRequest(f"Sessions {found[0]!r} and {found[1]!r} both start so; give more of the id.")
    return found[0] if found else start


def session_of(calls: Selection, limit: int | None) -> Session | None:
    if calls.extent is None or calls.labels.session is None:
        return None
    since, until = calls.extent
    slices = Slices(since, max(SECOND, -((since - until) // SLICES)))
    agents, width = calls.by("agent", limit=limit), (until - 1 - since) // slices.length + 1
    timeline: dict[str | None, list[Nanos | None]] = {group.name: [None] * width for group in agents.groups}
    names, (costs, estimates, actuals) = calls.sums(
        ("agent", slices), ("cost", "foreseen", "foreseen_actual")
    )
    for (agent, number), cost in zip(names, costs.tolist(), strict=True):
        if agent in timeline:
            timeline[agent][number] = cost
    waves = calls.by("wave", limit=limit)
    return Session(
        calls.labels.session,
        calls.extent,
        agents,
        waves,
        slices,
        timeline,
        int(estimates.sum()),
        int(actuals.sum()),
    )


def session_json(session: Session) -> dict[str, object]:
    since, length = session.slices
    timeline = [
        {"agent": agent, "since": iso(since + number * length), "cost_usd": to_usd(cost)}
        for agent, costs in session.timeline.items()
        for number, cost in enumerate(costs)
        if cost is not None
    ]
    return {
        "id": session.id,
        "first_call": iso(session.period.since),
        "last_call": iso(session.period.until - 1),
        "agents": groups_json(session.agents),
        "waves": groups_json(session.waves),
        "timeline_seconds": length / SECOND,
        "timeline": sorted(timeline, key=lambda entry: str(entry["since"])),
        "estimate_usd": to_usd(session.estimate),
        "actual_usd": to_usd(session.actual),
    }

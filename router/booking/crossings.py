"""Notices thresholds as they are crossed. The marks are in the ledger, so each alert is raised once."""

from collections.abc import Iterable
from typing import Literal

from msgspec.structs import replace

from router.booking.terms import UNMARKED, Mark, mark_name
from router.booking.wording import fullness
from router.budget.limits import Standing
from router.budget.modes import SLACK
from router.budget.windows import iso
from router.config.settings import Settings
from router.pricing.money import to_usd
from router.store.events import Entry
from router.store.ledger import Ledger
from router.types import MODES, Event, Labels, Mode


class Crossings:
    def __init__(self, ledger: Ledger, settings: Settings, due: list[Event]) -> None:
        self._ledger, self._due = ledger, due
        self._thresholds = settings.alerts.thresholds
        self._lowest = min(self._thresholds.values(), default=float("inf"))

    def notice(
        self, standings: Iterable[Standing], labels: Labels, floor: Mode, *, quiet: bool = False
    ) -> None:
        """`quiet` moves the marks and raises nothing."""
        before = after = MODES.index(floor)
        cause = None
        for standing in standings:
            mark = self._mark(standing)
            if mark is UNMARKED and not standing.step and standing.percent < self._lowest:
                continue
            before, after = max(before, mark.step), max(after, standing.step)
            if standing.step != mark.step and (cause is None or standing.step > cause.step):
                cause = standing
            moved = self._moved(mark, standing)
            if moved != mark:
                self._ledger.state.put(mark_name(standing.bucket), moved)
                for level in moved.levels:
                    if level not in mark.levels and not quiet:
                        text = (
                            f"{fullness(standing)}, so it has reached the {self._thresholds[level]:g}% mark."
                        )
                        self.alert("cost_alert", level, text, labels, standing)
        if cause and before != after and not quiet:
            self.mode_changed(MODES[before], MODES[after], fullness(cause), labels, cause)

    def refused(self, standing: Standing, labels: Labels, why: str) -> None:
        mark = self._moved(self._mark(standing), standing)
        if mark.refused_at is None:
            if "critical" in self._thresholds and "critical" not in mark.levels:
                self.alert("cost_alert", "critical", f"Calls are being refused. {why}", labels, standing)
            mark = self._moved(replace(mark, refused_at=standing.percent), standing)
            self._ledger.state.put(mark_name(standing.bucket), mark)
            self._ledger.events.add(
                Entry(self._ledger.now, "pause", why, None, standing.budget.name, labels.key)
            )

    def mode_changed(
        self, before: Mode, after: Mode, why: str, labels: Labels, cause: Standing | None = None
    ) -> None:
        level = "warn" if after == "free_only" else "info"
        self.alert("mode_change", level, f"Routing moved from {before} to {after}. {why}.", labels, cause)

    def alert(
        self,
        kind: Literal["cost_alert", "mode_change", "engine_down"],
        level: str,
        text: str,
        labels: Labels,
        standing: Standing | None = None,
    ) -> None:
        now = self._ledger.now
        event = Event(
            event=kind,
            level=level,
            text=text,
            timestamp=iso(now),
            project=labels.project,
            session_id=labels.session,
        )
        if standing:
            event = replace(
                event,
                budget=standing.budget.name,
                percent=round(standing.percent, 2),
                scope=standing.budget.per or "global",
            )
        if standing and standing.source != "provider":
            total = self._ledger.meters.read(standing.scope, standing.window, standing.since, now).total
            limit = standing.limit if standing.budget.measure == "usd" else None
            event = replace(
                event,
                budget_usd=None if limit is None else to_usd(limit),
                spent_usd=to_usd(total.usd),
                tokens_used=total.tokens,
            )
        self._ledger.events.add(Entry(now, kind, text, level, event.budget, labels.key))
        self._due.append(event)

    def _mark(self, standing: Standing) -> Mark:
        return self._ledger.state.get(mark_name(standing.bucket), Mark) or UNMARKED

    def _moved(self, mark: Mark, standing: Standing) -> Mark:
        percent = standing.percent
        same = mark.limit == standing.limit and mark.reset_at == standing.since
        still_refusing = same and mark.refused_at is not None and percent > mark.refused_at - SLACK
        levels = tuple(
            level
            for level, threshold in self._thresholds.items()
            if percent >= threshold
            or (same and level in mark.levels and percent > max(0, threshold - SLACK))
            or (level == "critical" and still_refusing)
        )
        return Mark(
            limit=standing.limit,
            reset_at=standing.since,
            step=standing.step,
            levels=levels,
            refused_at=mark.refused_at if still_refusing else None,
        )

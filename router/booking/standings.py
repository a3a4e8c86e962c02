"""Which budgets apply to a caller, and how full each is."""

from msgspec.structs import replace

from router.booking.keys import team_key
from router.booking.terms import (
    MODE_FLOOR,
    UNTOUCHED,
    WAVE_PLAN,
    Control,
    Mark,
    SessionCap,
    control_name,
    mark_name,
    plan_name,
    session_cap_name,
)
from router.budget.limits import Budget, Standing
from router.budget.modes import step_at
from router.budget.waves import WavePlan
from router.budget.windows import Calendar, Rolling
from router.config.budgets import SESSION_CAP, WAVE_POOL, WAVE_SHARE
from router.config.settings import Settings
from router.store import scopes
from router.store.ledger import Ledger
from router.types import DAY, MODES, Billing, Caller, Labels, Mode, PlanWindow

UNLABELLED_WINDOW = Rolling(DAY)
"""Calls with no label share a bucket, which would otherwise fill up for good."""
PLAN_LIMIT = 100_00
"""A subscription's use is counted in hundredths of a percent."""

_PAID: tuple[Billing, ...] = ("paid",)
_BILLED: tuple[Billing, ...] = ("paid", "subscription")
_EVERYONE: tuple[Billing, ...] = ("paid", "subscription", "free")
_STAND_INS = {"5h": "window", "7d": "weekly"}
"""The budgets that stand for a subscription's limits while its provider reports nothing."""


class Standings:
    def __init__(self, ledger: Ledger, settings: Settings) -> None:
        self._ledger, self._settings = ledger, settings

    def of(self, caller: Caller) -> list[Standing]:
        labels = caller.labels
        # A nested run with a cap of its own is still part of the runs around it.
        around = [replace(labels, session=session) for session in scopes.lineage(labels.session)[:-1]]
        standings = [self.one(budget, around[0] if around else labels) for budget in self._settings.budgets]
        for outer in around:
            if cap := self.session_cap(Caller(labels=outer)):
                standings.append(self.one(session_cap_budget(cap), outer))
        key = team_key(self._ledger, labels.key)
        if key and key.budget:
            standings.append(self.one(key.budget, labels))
        if cap := self.session_cap(caller):
            standings.append(self.one(session_cap_budget(cap), labels))
        if plan := self._ledger.state.get(WAVE_PLAN, WavePlan):
            standings += self._waves(plan, labels)
        for window in self._ledger.state.get(plan_name(labels), tuple[PlanWindow, ...]) or ():
            if window.resets_at > self._ledger.now:
                for standing in standings:
                    if standing.budget.name == _STAND_INS[window.name]:
                        standing.payers = _PAID
                standings.append(self._plan(window, labels))
        return standings

    def one(self, budget: Budget, labels: Labels) -> Standing:
        ledger = self._ledger
        window, bucket, scope, label = budget.window, budget.name, scopes.BILLED, None
        controls = [ledger.state.get(control_name(budget.name), Control) or UNTOUCHED]
        if budget.per:
            label = getattr(labels, budget.per)
            # A session is its key's own, so that nobody can read or fill another's by guessing its label.
            scope = scopes.labelled(budget.per, label, labels.key if budget.per == "session" else None)
            bucket = f"{bucket}/{scope}"
            if label is None:
                window = window or UNLABELLED_WINDOW
            elif own := ledger.state.get(control_name(budget.name, label), Control):
                controls.append(own)
        if budget.source == "environment":
            # Programs that share a ledger may each have a limit of their own under this name.
            bucket = f"{bucket}/{budget.limit}"

        stated = budget.named_limits.get(label, budget.limit) if label else budget.limit
        limit: int | None = stated
        source, since, extra = budget.source, budget.since, 0
        for control in controls:
            if control is UNTOUCHED:
                continue
            since = max(since, control.reset_at)
            extra += sum(
                more.amount for more in control.overrides if not more.until or more.until > ledger.now
            )
            # A change to all buckets leaves alone those with a limit of their own.
            applies = control is not controls[0] or label not in budget.named_limits
            change = control.change
            if change and applies and change.measure == budget.measure and change.replaces in (None, stated):
                limit, source = change.limit, "set"

        meter = ledger.meters.read(scope, window, since, ledger.now)
        standing = Standing(
            budget=budget,
            label=label,
            bucket=bucket,
            scope=scope,
            window=window,
            since=since,
            limit=None if limit is None else limit + extra,
            extra=extra,
            source=source,
            used=meter.total[budget.measure],
            held=ledger.holds.held(scope)[budget.measure],
            oldest=meter.oldest,
            ends_at=window.end(ledger.now) if isinstance(window, Calendar) else None,
            payers=_PAID if budget.measure == "usd" else _BILLED,
        )
        return self._stepped(standing)

    def quotas(self, engine: str) -> list[Standing]:
        settings = self._settings.engines.get(engine)
        return [self.quota(quota, scopes.engine(engine)) for quota in settings.quotas] if settings else []

    def quota(self, quota: Budget, scope: str) -> Standing:
        ledger, window = self._ledger, quota.window
        meter = ledger.meters.read(scope, window, 0, ledger.now)
        return Standing(
            budget=quota,
            bucket=scope,
            scope=scope,
            window=window,
            limit=quota.limit,
            source=quota.source,
            used=meter.total[quota.measure],
            held=ledger.holds.held(scope)[quota.measure],
            oldest=meter.oldest,
            ends_at=window.end(ledger.now) if isinstance(window, Calendar) else None,
            payers=_EVERYONE,
        )

    def mode_floor(self) -> Mode:
        return MODES[self._ledger.state.get(MODE_FLOOR, int) or 0]

    def session_cap(self, caller: Caller) -> SessionCap | None:
        """The lowest that this session has been given."""
        known = None
        if caller.labels.session:
            known = self._ledger.state.get(session_cap_name(caller.labels), SessionCap)
        if caller.session_budget is None or (known and known.limit <= caller.session_budget):
            return known
        return SessionCap(caller.session_budget, caller.then_free)

    def wave_pool(self, plan: WavePlan) -> Standing:
        pool = Budget(
            name=WAVE_POOL, measure="usd", limit=plan.pool, steer=False, source="waves", since=plan.started_at
        )
        return self.one(pool, Labels())

    def wave_share(self, plan: WavePlan, wave: str) -> Standing:
        """For a wave that has not started, the share that it would get now."""
        share = plan.shares.get(wave)
        if share is None:
            pool = self.wave_pool(plan)
            share = plan.next_share((plan.pool if pool.limit is None else pool.limit) - pool.used)
        budget = replace(_WAVE_SHARE, limit=share, since=plan.started_at)
        return self.one(budget, Labels(wave=wave))

    def _waves(self, plan: WavePlan, labels: Labels) -> list[Standing]:
        return [self.wave_pool(plan), *([self.wave_share(plan, labels.wave)] if labels.wave else [])]

    def _plan(self, window: PlanWindow, labels: Labels) -> Standing:
        # Soft, because the provider enforces its own limit.
        budget = Budget(
            name=f"plan_{window.name}", measure="tokens", limit=PLAN_LIMIT, hard=False, source="provider"
        )
        standing = Standing(
            budget=budget,
            bucket=f"{budget.name}/{labels.key or ''}",
            scope=plan_name(labels),
            window=None,
            limit=PLAN_LIMIT,
            source="provider",
            used=round(window.percent * 100),
            ends_at=window.resets_at,
            payers=("subscription",),
        )
        return self._stepped(standing)

    def _stepped(self, standing: Standing) -> Standing:
        if standing.budget.steer:
            mark = self._ledger.state.get(mark_name(standing.bucket), Mark)
            # A new limit or a reset acts at once; only spend that ages out has to fall well below.
            same = mark and mark.limit == standing.limit and mark.reset_at == standing.since
            previous = mark.step if mark and same else 0
            standing.step = step_at(standing.percent, self._settings.mode_thresholds, previous)
        return standing


_WAVE_SHARE = Budget(
    name=WAVE_SHARE, measure="usd", limit=0, per="wave", hard=False, steer=False, source="waves"
)


def session_cap_budget(cap: SessionCap) -> Budget:
    return Budget(
        name=SESSION_CAP, measure="usd", limit=cap.limit, per="session", steer=cap.then_free, source="header"
    )

"""Hold, settle and record, and note the alerts that are due."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from router.booking.crossings import Crossings
from router.booking.owners import is_dead, this_process
from router.booking.rows import labels_of
from router.booking.standings import Standings
from router.booking.terms import WAVE_PLAN, Control, control_name, plan_name, session_cap_name
from router.budget.limits import Standing
from router.budget.waves import WavePlan
from router.config.settings import Settings
from router.errors import LedgerError
from router.store.events import Entry
from router.store.ledger import Ledger, open_ledger
from router.types import Call, Caller, Event, Labels, PlanWindow
lazy from router.alerts import Courier


class Books:
    """A ledger under one set of settings. Its methods run inside `writing` or `reading`."""

    def __init__(self, ledger: Ledger, settings: Settings, deliver: Callable[[Event], None]) -> None:
        self.ledger = ledger
        self._deliver = deliver
        self._due: list[Event] = []
        self._owner = this_process()
        self._adopted: Settings | None = None
        self.use(settings)

    def use(self, settings: Settings) -> None:
        self.settings = settings
        self.standings = Standings(self.ledger, settings)
        self.crossings = Crossings(self.ledger, settings, self._due)

    @contextmanager
    def writing(self, *, patient: bool = True) -> Iterator[None]:
        """One transaction. Its alerts go out once it is committed."""
        self._due.clear()
        settings = self.settings
        with self.ledger.transaction(write=True, patient=patient):
            if settings is not self._adopted:
                self._adopt_settings()
            yield
            # A proxy takes up edited settings as one errand among others, which then already act on them.
            if self.settings is not settings:
                self._adopt_settings()
        self._adopted = self.settings
        for event in self._due:
            self._deliver(event)

    @contextmanager
    def reading(self) -> Iterator[None]:
        with self.ledger.transaction(write=False):
            yield

    def look[T](self, view: Callable[[], T]) -> T:
        """Read without waiting for any writer, and tidy up on the way if nobody else is writing."""
        with self.reading():
            result = view()
            lost = self._lost(())
            untidy = lost or self.ledger.meters.unsaved
        if untidy:
            with suppress(LedgerError), self.writing(patient=False):
                self.book_lost()
                result = view() if lost else result
        return result

    def enter(self, caller: Caller) -> None:
        """Keep what a request settles for the ones after it: its session's cap."""
        if caller.session_budget is not None and caller.labels.session:
            name, cap = session_cap_name(caller.labels), self.standings.session_cap(caller)
            if cap and cap != self.ledger.state.get(name, type(cap)):
                self.ledger.state.put(name, cap)

    def hold(self, worst_case: Call) -> None:
        self.ledger.holds.add(worst_case, self._owner)

    def settle(self, call: Call) -> Call:
        """Swap a call's hold for its row. Doing it twice changes nothing."""
        ledger = self.ledger
        call.at = ledger.now
        if ledger.holds.remove(call.id):
            ledger.calls.append(call)
        elif not ledger.calls.add(call) and (booked := ledger.calls.get(call.id)):
            call.at = booked.at
            if booked.outcome == "lost":
                ledger.calls.replace(booked, call)
        if call.billing != "free":
            self.notice(labels_of(call))
        return call

    def release(self, call_id: str) -> None:
        """Give up the hold of a call that was never sent."""
        if not self.ledger.holds.remove(call_id) and (booked := self.ledger.calls.get(call_id)):
            unspent = Call(
                id=booked.id,
                at=booked.at,
                engine=booked.engine,
                model=booked.model,
                billing=booked.billing,
                outcome="error",
            )
            self.ledger.calls.replace(booked, unspent)

    def record(self, call: Call) -> bool:
        """Book usage that happened elsewhere. False if its id is booked already."""
        labels = labels_of(call)
        self.start_wave(labels)
        # First see what has aged out, or a threshold that re-armed meanwhile would be missed.
        self.notice(labels)
        added = self.ledger.calls.add(call)
        self.notice(labels)
        return added

    def notice(self, labels: Labels, *, quiet: bool = False) -> list[Standing]:
        standings = self.standings.of(Caller(labels=labels))
        self.crossings.notice(standings, labels, self.standings.mode_floor(), quiet=quiet)
        return standings

    def note_plan(self, labels: Labels, windows: tuple[PlanWindow, ...]) -> None:
        known = self.ledger.state.get(plan_name(labels), tuple[PlanWindow, ...]) or ()
        merged = tuple({window.name: window for window in (*known, *windows)}.values())
        if merged != known:
            self.ledger.state.put(plan_name(labels), merged)

    def start_wave(self, labels: Labels) -> None:
        """A wave's first call fixes its share, and finishes the wave before it."""
        plan = self.ledger.state.get(WAVE_PLAN, WavePlan) if labels.wave else None
        if plan and labels.wave and labels.wave not in plan.shares:
            share = self.standings.wave_share(plan, labels.wave).budget.limit
            self.ledger.state.put(WAVE_PLAN, replace(plan, shares={**plan.shares, labels.wave: share}))

    def book_lost(self, live: Collection[str] = (), *, expired_too: bool = True) -> list[Call]:
        """Book in full each hold whose process has died or let its lease run out."""
        booked = []
        for call_id in self._lost(live, expired_too=expired_too):
            if worst_case := self.ledger.holds.remove(call_id):
                self.ledger.calls.add(worst_case)
                self.notice(labels_of(worst_case))
                booked.append(worst_case)
        return booked

    def audit(self, kind: str, text: str, budget: str | None = None) -> None:
        self.ledger.events.add(Entry(self.ledger.now, kind, text, budget=budget))

    def _lost(self, live: Collection[str], *, expired_too: bool = True) -> list[str]:
        leases = [lease for lease in self.ledger.holds.leases() if lease.call_id not in live]
        dead = {owner for owner in {lease.owner for lease in leases} if is_dead(owner)}
        return [
            lease.call_id
            for lease in leases
            if lease.owner in dead or (expired_too and lease.expires_at <= self.ledger.now)
        ]

    def _adopt_settings(self) -> None:
        state = self.ledger.state
        for budget in self.settings.budgets:
            if budget.source == "environment" and not budget.hard:
                self.audit("override", f"COST_BUDGET_OVERRIDE lifts budget '{budget.name}'.", budget.name)
            control = state.get(control_name(budget.name), Control)
            change = control and control.change
            edited = change and budget.source == "file" and self.settings.edited_at > change.at
            if control and change and edited and change.replaces != budget.limit:
                state.put(control_name(budget.name), replace(control, change=None))
                self.audit("set", f"Budget '{budget.name}' follows the edited settings file.", budget.name)


@contextmanager
def open_books(settings: Settings) -> Iterator[Books]:
    """For a command: its alerts are delivered before this ends."""
    due: list[Event] = []
    try:
        with closing(open_ledger(settings)) as ledger:
            yield Books(ledger, settings, due.append)
    finally:
        if due:
            with closing(Courier(settings.alerts)) as courier:
                for event in due:
                    courier.send(event)

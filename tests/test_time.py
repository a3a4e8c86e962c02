"""Windows, leases, alerts and waiting, on a simulated clock."""

import heapq
import json
import random
from collections import deque
from itertools import count

import pytest

from router.booking import controls
from router.decide.admission import Wait
from router.decide.ticket import Decision, open_ticket, task_request
from router.desk import LONGEST_WAIT
from router.dialects import DIALECTS
from router.errors import Busy
from router.store.calls import from_row
from router.store.holds import LEASE
from router.types import DAY, HOUR, MINUTE, SECOND, Caller, Labels, Usage
from tests.clocked import START, Clocked
from tests.world import dollars


def sent(clocked):
    alerts = [f"{event.event} {event.level}" for event in clocked.alerts]
    clocked.alerts.clear()
    return alerts


def a_ticket(text="Hi", model="PNC", **labels):
    return open_ticket(task_request(text, model), Caller(labels=Labels(**labels), task="coding"))


def test_a_day_in_tokyo_begins_at_15_utc(world):
    clocked = Clocked(
        world.configure(budgets={"spend": {"usd": 10, "window": "day", "timezone": "Asia/Tokyo"}})
    )
    clocked.spend(10)
    clocked.now = START + 3 * HOUR - SECOND
    assert clocked.steering()[0].mode == "free_only"
    clocked.now = START + 3 * HOUR + SECOND
    assert clocked.steering()[0].mode == "quality_first"


def test_as_spend_ages_out_a_mode_loosens_only_five_points_below_its_threshold(world):
    clocked = Clocked(world)
    for usd in (2, 0.5, 42.5):
        clocked.spend(usd)
        clocked.now += HOUR
    modes = []
    for hours in (-1, 0.5, 1.5):
        clocked.now = START + 7 * DAY + int(hours * HOUR)
        modes.append(clocked.steering()[0].mode)
    assert modes == ["free_only", "free_only", "free_first"]


def test_an_override_lasts_one_window(world):
    clocked = Clocked(world)
    with clocked.books.writing():
        controls.override(clocked.books, controls.find(clocked.books, None, Labels()), dollars(10))
    limits = []
    for wait in (7 * DAY - MINUTE, 2 * MINUTE):
        clocked.now += wait
        limits.append(clocked.steering()[1][0].limit)
    assert limits == [dollars(60), dollars(50)]


def test_each_crossing_is_sent_once_across_processes_and_re_arms_when_use_falls_clearly_back(world):
    clocked = Clocked(world)
    clocked.spend(1)
    clocked.now += DAY
    clocked.spend(24)
    assert sent(clocked) == ["cost_alert info", "mode_change info"]
    clocked.spend(0.1, clocked.another_process())
    clocked.now += 6 * DAY + HOUR
    clocked.spend(1, clocked.another_process())
    assert sent(clocked) == []
    clocked.now += DAY
    clocked.spend(49)
    assert sent(clocked) == [
        "mode_change info",
        "cost_alert info",
        "cost_alert warn",
        "cost_alert critical",
        "mode_change warn",
    ]


def test_a_higher_limit_re_arms_the_alerts(world):
    clocked = Clocked(world.configure(budgets={"spend": {"usd": 50, "steer": False}}))
    clocked.spend(25)
    with clocked.books.writing():
        controls.set_limit(clocked.books, controls.find(clocked.books, None, Labels()), dollars(52))
    clocked.spend(1)
    assert sent(clocked) == ["cost_alert info"] * 2


def test_a_budgets_first_refusal_is_critical_and_later_ones_are_not(world):
    clocked = Clocked(world)
    clocked.spend(46)
    sent(clocked)
    assert [clocked.admit(a_ticket(session="s")).status for _ in range(3)] == [402] * 3
    [event] = clocked.alerts
    facts = event.level, event.budget_usd, event.spent_usd, event.percent, event.scope, event.session_id
    assert facts == ("critical", 50, 46, 92, "global", "s")


def test_an_expired_hold_is_booked_in_full_at_its_admission_and_a_late_settlement_corrects_it(world):
    clocked, ticket = Clocked(world), a_ticket()
    decision = clocked.admit(ticket)
    clocked.now += LEASE
    other = clocked.another_process()
    with other.writing():
        [lost] = other.book_lost()
    assert (lost.at, lost.estimated, lost.cost) == (decision.worst_case.at, True, decision.worst_case.cost)
    for _ in range(2):
        clocked.settle(ticket, decision, Usage(input=1000, output=100))
    [call] = world.calls()
    assert (call.at, call.estimated, call.cost) == (lost.at, False, dollars(0.003))
    assert (clocked.steering()[1][0].used, clocked.steering()[1][0].held) == (dollars(0.003), 0)


@pytest.mark.parametrize("seed", range(12))
def test_over_random_interleavings_no_hard_limit_is_passed_and_every_total_is_the_sum_of_its_rows(
    world, seed
):
    budgets = {
        "spend": {"usd": 3, "window": "2h", "steer": False},
        "daily": {"tokens": 2_000_000, "window": "day", "timezone": "Asia/Kolkata", "steer": False},
        "each": {"usd": 2, "per": "session", "steer": False},
    }
    clocked, chance = Clocked(world.configure(only=["PNC"], budgets=budgets)), random.Random(seed)
    processes, in_flight, admitted = [clocked.books, clocked.another_process()], [], 0
    for _ in range(250):
        books = chance.choice(processes)
        session = chance.choice(["a", "b", None])
        step = chance.choices(
            ["hold", "settle", "crash", "reap", "record", "reset", "wait"], [10, 7, 1, 2, 1, 1, 4]
        )[0]
        if step == "hold":
            ticket = a_ticket("x" * chance.randrange(1, 100_000), session=session)
            if isinstance(decision := clocked.admit(ticket, books), Decision):
                in_flight.append((ticket, decision))
                admitted += 1
        elif step in ("settle", "crash") and in_flight:
            ticket, decision = in_flight.pop(chance.randrange(len(in_flight)))
            if step == "settle":
                usage = Usage(
                    cache_write=chance.randint(0, ticket.size.most),
                    output=chance.randint(0, decision.output_cap),
                )
                clocked.settle(ticket, decision, usage, books)
        elif step == "wait":
            clocked.now += chance.choice([SECOND, MINUTE, 20 * MINUTE, 3 * HOUR, -5 * SECOND])
        elif step == "record":
            with books.reading():
                room = min(s.room for s in books.standings.of(Caller()) if s.budget.measure == "usd")
            clocked.spend(chance.randint(0, max(0, room)) / 10**9, books)
        else:
            with books.writing():
                if step == "reap":
                    books.book_lost()
                elif step == "reset":
                    controls.reset(books, controls.find(books, chance.choice(list(budgets)), Labels()))
        check_totals(chance.choice(processes), session)
    assert admitted > 20


def check_totals(books, session):
    with books.reading():
        now, database = books.ledger.now, books.ledger.database
        calls = [from_row(row) for row in database.execute("SELECT * FROM calls").fetchall()]
        holds = [json.loads(row[0]) for row in database.execute("SELECT worst_case FROM holds").fetchall()]
        for standing in books.standings.of(Caller(labels=Labels(session=session))):
            start = max(standing.since, standing.window.start(now) if standing.window else 0)
            own = [c for c in calls if c.at >= start and (not standing.budget.per or c.session == session)]
            amounts = {
                "usd": sum(c.cost for c in own),
                "tokens": sum(c.input_tokens + c.cache_create_tokens + c.output_tokens for c in own),
                "output_tokens": sum(c.output_tokens for c in own),
            }
            assert standing.used == amounts[standing.budget.measure]
            if standing.budget.name == "spend":
                assert standing.held == sum(hold["cost"] for hold in holds)
            assert standing.used + standing.held <= standing.limit


def agent_turn(agent, turn):
    """200 KB, of which each turn adds a little."""
    messages = [{"role": "user", "content": f"agent {agent} " + "code " * 40_000}]
    for step in range(turn):
        messages.append(
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": f"t{step}", "name": "read", "input": {}}],
            }
        )
        messages.append(
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": f"t{step}", "content": "line " * 100}],
            }
        )
    body = {
        "model": "claude-sonnet-5-6",
        "max_tokens": 128_000,
        "cache_control": {"type": "ephemeral"},
        "tools": [{"name": "read", "input_schema": {"type": "object"}}],
        "messages": messages,
    }
    return open_ticket(DIALECTS["messages"].read(json.dumps(body).encode(), {}), Caller(task="coding"))


def test_eight_agents_with_long_calls_share_five_dollars_and_almost_none_times_out_waiting(world):
    """Each works until the budget refuses it, and tries again after a 429."""
    clocked = Clocked(world.configure(only=["PNC"], budgets={"spend": {"usd": 5, "window": "7d"}}))
    chance, order, line = random.Random(1), count(), deque()
    # A time with no agent is the end of someone's wait.
    due = [(START + chance.randrange(40 * SECOND), next(order), agent, 0, None) for agent in range(8)]
    heapq.heapify(due)
    served = timeouts = 0

    while due:
        at, _, agent, turn, finished = heapq.heappop(due)
        clocked.now = max(at, clocked.now)
        if finished:
            ticket, decision = finished
            cached = decision.choice.size.cached
            clocked.settle(
                *finished, Usage(cache_read=cached, cache_write=ticket.size.likely - cached, output=400)
            )
        if agent is not None:
            deadline = clocked.now + LONGEST_WAIT * SECOND
            line.append((agent, turn, agent_turn(agent, turn), deadline))
            heapq.heappush(due, (int(deadline), next(order), None, 0, None))
        while line:
            agent, turn, ticket, deadline = line[0]
            late = clocked.now >= deadline
            outcome = clocked.admit(ticket, may_wait=not late)
            if isinstance(outcome, Wait):
                break
            line.popleft()
            timeouts += late
            if isinstance(outcome, Decision):
                served += 1
                ends_at = clocked.now + 40 * SECOND
                heapq.heappush(due, (ends_at, next(order), agent, turn + 1, (ticket, outcome)))
            elif isinstance(outcome, Busy):
                again_at = clocked.now + outcome.retry_after * SECOND
                heapq.heappush(due, (again_at, next(order), agent, turn, None))
    assert clocked.steering()[0].mode == "free_only"
    assert timeouts < served / 100

"""Processes that share a ledger, and what each remembers of it."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from router.budget.windows import Rolling
from router.desk.clerk import Clerk
from router.store import journal, scopes
from router.types import DAY, Call
from tests.simulated import Reply
from tests.teams.team import small_world, until_one_is_held
from tests.world import eventually

pytestmark = pytest.mark.usefixtures("any_ledger")

SESSIONS = None, "a", "a::b", "a::b::c", "a:::b", "a:", "a:b", "A::b", "ab"
SCOPES = [
    scopes.BILLED,
    scopes.caller("alice"),
    *(scopes.engine("PNC", key) for key in (None, "alice")),
    *(scopes.labelled("session", session, key) for session in SESSIONS for key in (None, "alice")),
]


def test_every_process_has_the_true_totals_however_far_behind_it_was(world, monkeypatch):
    monkeypatch.setattr(journal, "KEPT", 8)
    chance, booked, held, value = random.Random(1), {}, {}, None

    def new_call(number, now):
        return Call(
            id=f"call{number}",
            at=now - chance.choice([0, 2 * DAY]),
            engine=chance.choice(["PNC", "PNO"]),
            model="m",
            billing=chance.choice(["paid", "paid", "free"]),
            outcome=chance.choice(["ok", "ok", "cached"]),
            session=chance.choice(SESSIONS),
            key=chance.choice([None, "alice", "bob"]),
            cost=chance.randrange(1000),
        )

    def cost(calls, scope, since=0):
        return sum(
            call.cost for call in calls.values() if scope in scopes.scopes_of(call) and call.at >= since
        )

    with ExitStack() as stack:
        ledgers = [stack.enter_context(world.books()).ledger for _ in range(3)]
        for number in range(600):
            [ledger], action = chance.choices(ledgers, [10, 10, 1]), chance.randrange(8)
            with ledger.transaction(write=action < 5):
                call = new_call(number, ledger.now)
                for scope in chance.sample(SCOPES, 3):
                    meter = ledger.meters.read(scope, Rolling(DAY), 0, ledger.now)
                    assert meter.total.usd == cost(booked, scope, ledger.now - DAY)
                    assert ledger.holds.held(scope).usd == cost(held, scope)
                assert ledger.state.get("value", int) == value
                if action < 2:
                    ledger.holds.add(held.setdefault(call.id, call), "me")
                elif action == 2 and held:
                    call = held.pop(chance.choice(list(held)))
                    ledger.calls.append(booked.setdefault(call.id, ledger.holds.remove(call.id)))
                elif action == 3 and booked:
                    call.id = chance.choice(list(booked))
                    ledger.calls.replace(booked[call.id], call)
                    booked[call.id] = call
                elif action == 4:
                    ledger.state.put("value", value := chance.choice([None, number]))
                    if chance.random() < 0.1:
                        ledger.meters.drop()
    assert world.json("ledger", "check")["wrong"] == []


def test_catching_up_reads_no_table_however_many_holds_are_open(world, monkeypatch):
    def hold(books, name):
        with books.writing():
            books.hold(Call(id=name, at=1, engine="PNC", model="m", billing="paid", outcome="lost", cost=1))

    asked = []
    with world.books() as one, world.books() as other:
        for number in range(300):
            hold(one, f"call{number}")
        hold(other, "mine")
        hold(one, "another")
        monkeypatch.setattr(other.ledger.database, "execute", lambda sql, *_: asked.append(sql))
        with other.reading():
            assert other.ledger.holds.held(scopes.BILLED).usd == 302
    assert set(asked) <= {"COMMIT"}


def test_a_waiting_call_is_let_in_by_another_nodes_settlement(world):
    small_world(world, usd=0.015, steer=False)
    (one, other), answer = (world.serve(), world.serve()), threading.Event()
    world.claude.script(Reply(gate=answer))

    def is_waiting():
        assert other.gateway.desk._lines.promised

    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(one.messages, model="PNC")
            until_one_is_held(world)
            waiting = pool.submit(other.messages, model="PNC")
            eventually(is_waiting)
        finally:
            answer.set()
        assert waiting.result().status_code == 200


async def test_a_faulty_statement_fails_its_own_errand_and_is_no_outage(world):
    with world.books() as books:
        clerk, state = Clerk(books), books.ledger.state
        good, bad = await asyncio.gather(
            clerk.ask(lambda: state.put("kept", 1)),
            clerk.ask(
                lambda: books.ledger.database.write("INSERT INTO state VALUES (NULL, NULL)"), must_happen=True
            ),
            return_exceptions=True,
        )
        assert (good, clerk.outage) == (None, None)
        assert "null" in str(bad).lower()
        assert await clerk.ask(lambda: state.each("kept", int)) == {"": 1}
        await clerk.close()


def test_resets_leave_no_totals_behind_for_later_calls_to_keep_up(world):
    def totals_after_a_reset():
        world.route("budget", "reset")
        world.spend(1)
        world.route("status")
        return world.json("ledger", "check")["totals"]

    assert totals_after_a_reset() == totals_after_a_reset() == totals_after_a_reset()

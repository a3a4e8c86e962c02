"""Several nodes on one PostgreSQL, each in a process of its own, while things go wrong."""

import itertools
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.simulated import Reply
from tests.teams.team import CENT, billed, open_holds, other_machine, small_world, until_one_is_held
from tests.world import dollars, eventually

DAY = 86_400
LEASE = 8


def spawn_nodes(world, clocks, **options):
    machines = [
        other_machine(world, f"node{n}", clock_ahead=ahead, **options) for n, ahead in enumerate(clocks)
    ]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda machine: world.spawn(environ=machine), machines))


def test_two_nodes_answer_200_calls_at_once_within_a_dollar(world, postgres_ledger):
    small_world(world).claude.default = Reply(tokens=CENT, delay=0.2)
    nodes, together = spawn_nodes(world, [8 * DAY, -8 * DAY]), threading.Barrier(200)

    def call(number):
        together.wait()
        return nodes[number % 2].messages(headers={"x-route-task": "architecture"}).status_code

    with ThreadPoolExecutor(200) as pool:
        assert Counter(pool.map(call, range(200))) == {200: 200}
    calls = world.calls()
    assert dollars(0.5) <= billed(world.claude) <= dollars(1)
    assert sum(call.cost for call in calls) == billed(world.claude)
    assert len(calls) == 200
    assert all(abs(call.at / 10**6 - time.time()) < DAY for call in calls)
    with world.books() as books, books.reading():
        alerts = Counter(
            e.level for e in books.ledger.events.latest(99, alerts=True) if e.kind == "cost_alert"
        )
    assert alerts["info"] == max(alerts.values()) == 1


class Load:
    """Paid calls without end, each with a text and a session of its own."""

    def __init__(self, nodes):
        self.statuses = {node.url: [] for node in nodes}
        self._numbers, self._stop = itertools.count(), threading.Event()
        self._threads = [threading.Thread(target=self._run, args=[node]) for node in nodes * 3]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _run(self, node):
        while not self._stop.wait(0.1):
            name = f"call-{next(self._numbers)}"
            with suppress(httpx.TransportError):
                reply = node.messages(name, "PNC", {"x-route-session": name})
                self.statuses[node.url].append(reply.status_code)

    def until(self, status, nodes):
        """Waits for each of these nodes to give this status afresh."""
        seen = {node.url: len(self.statuses[node.url]) for node in nodes}

        def each_gave_it():
            for url, count in seen.items():
                assert status in Counter(self.statuses[url][count:])

        eventually(each_gave_it)


def test_the_cap_and_the_books_survive_a_kill_a_freeze_and_a_crash_of_the_database(
    world, postgres, postgres_ledger
):
    chance, provider = random.Random(7), small_world(world, usd=0.01, steer=False).claude
    provider.default = lambda request: Reply(tokens=CENT, delay=chance.uniform(0.1, 0.4))
    # With a quota its calls are held too, and they take no money from the others.
    world.configure(engines={"FREE": {"quotas": [{"requests": 9, "window": "1h"}]}})
    nodes = steady, frozen, killed = spawn_nodes(world, [0, -DAY, DAY], lease=LEASE)
    alive, cents, jobs = list(nodes), 1, {}

    def kill():
        killed.process.kill()
        alive.remove(killed)

    def freeze():
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            load.until(402, [steady])
        finally:
            frozen.process.send_signal(signal.SIGCONT)

    def crash():
        postgres.stop()
        load.until(503, alive)
        postgres.start()

    def reached(count):
        assert len(provider.calls) >= count

    with ThreadPoolExecutor() as pool:
        long_answer = threading.Event()
        world.second_claude.default = Reply(gate=long_answer)
        long_call = pool.submit(steady.messages, "long", "FREE", {"x-route-session": "long"})
        try:
            until_one_is_held(world)
            with Load(nodes) as load:
                # Each fault strikes while the nodes compete for a fresh 30 cents.
                for fault in (kill, freeze, crash):
                    for number in range(3):
                        name = f"job-{fault.__name__}-{number}"
                        body = {"task": name, "model": "PNC", "max_tokens": 1000}
                        reply = steady.http.post("/v1/jobs", json=body, headers={"x-route-session": name})
                        jobs[name] = reply.json()["id"]
                    cents, moment = cents + 30, len(provider.calls) + chance.randint(6, 14)
                    world.route("budget", "set", cents / 100)
                    eventually(lambda moment=moment: reached(moment))
                    fault()
                    load.until(402, alive)
                    assert billed(provider) <= dollars(cents / 100)
            assert {status for seen in load.statuses.values() for status in seen} <= {200, 402, 429, 503}
            until_one_is_held(world)
            assert "long" not in {call.session for call in world.calls()}
        finally:
            long_answer.set()
        assert long_call.result().status_code == 200
    assert billed(provider) <= sum(call.cost for call in world.calls()) <= dollars(cents / 100)

    def ended_jobs():
        states = {name: steady.http.get(f"/v1/jobs/{job}").json()["status"] for name, job in jobs.items()}
        assert set(states.values()) <= {"done", "failed"}
        assert open_holds(world) == 0
        return states

    world.route("budget", "set", 5)
    states = eventually(ended_jobs)
    sent = Counter(request.text.strip() for request in provider.calls)
    charged = [call for call in world.calls() if call.engine == "PNC" and call.outcome != "error"]
    booked = Counter(call.session for call in charged)
    assert set(sent.values()) == set(booked.values()) == {1}
    assert set(sent) <= set(booked)
    assert all(name in sent for name, state in states.items() if state == "done")
    for call in charged:
        exact = call.outcome == "ok" and call.cost == dollars(0.01) and call.session in sent
        assert exact or (call.outcome == "lost" and call.cost >= dollars(0.01))
    assert world.json("ledger", "check")["wrong"] == []

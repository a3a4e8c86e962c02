"""The cap holds: under bursts, crashes, lost clients and a ledger that cannot be written."""

import resource
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from tests.simulated import Reply, Tokens
from tests.world import dollars, eventually

PRICE = {"input": 3, "output": 15, "cache_read": 0.30, "cache_write": 3.75}
ARCHITECTURE = {"x-route-task": "architecture"}


def one_paid_engine(world, usd, *others, budget=None, **engine):
    engines = {"PNC": {"price": PRICE, "economy_model": None, **engine}}
    spend = {"usd": usd, "window": "7d", **(budget or {})}
    return world.configure(only=["PNC", *others], engines=engines, budgets={"spend": spend})


def bill(provider):
    return sum(
        t.input * 3000 + t.output * 15_000 + t.cache_read * 300 + t.cache_write * 3750
        for _, t in provider.billed
    )


def at_once(count, call):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda number: call(), range(count)))


def in_background(world, call):
    pool = world.cleanups.enter_context(ThreadPoolExecutor(1))
    return pool.submit(call)


def wait_for_calls(provider, count):
    def arrived():
        assert len(provider.calls) >= count

    eventually(arrived)


def the_only_call(world):
    def booked():
        calls = world.calls()
        assert len(calls) == 1
        return calls[0]

    return eventually(booked)


def test_a_burst_of_200_calls_against_a_dollar_is_all_answered_within_it(world):
    world.claude.default = Reply(tokens=Tokens(5000, 2500, cache_read=1000, cache_write=500), delay=0.05)
    proxy = one_paid_engine(world, 1, "PNO").serve()
    proxy.messages(model="PNO").raise_for_status()
    replies = at_once(200, lambda: proxy.messages("word " * 5200, max_tokens=2500, headers=ARCHITECTURE))
    assert {reply.status_code for reply in replies} == {200}
    assert dollars(0.5) <= bill(world.claude) <= dollars(1)
    assert sum(call.cost for call in world.calls()) == bill(world.claude)
    assert {call.cost for call in world.calls()} == {0, dollars(0.054675)}
    assert proxy.status()["budgets"][0]["held"] == 0


def test_of_ten_thirty_cent_calls_at_once_with_a_dollar_left_at_most_three_reach_a_paid_engine(world):
    world.claude.default = Reply(tokens=Tokens(20_000, 16_000), delay=0.1)
    proxy = one_paid_engine(world, 1, budget={"steer": False}).serve()
    replies = at_once(10, lambda: proxy.messages("x" * 20_000, max_tokens=16_000))
    assert sorted(reply.status_code for reply in replies) == [200] * 3 + [402] * 7
    assert len(world.claude.calls) == 3


def test_five_calls_with_huge_output_caps_run_side_by_side_on_five_dollars(world):
    gate = threading.Event()
    world.claude.default = Reply(gate=gate)
    proxy = one_paid_engine(world, 5, "PNO").serve()
    replies = in_background(
        world, lambda: at_once(5, lambda: proxy.messages(max_tokens=128_000, headers=ARCHITECTURE))
    )
    try:
        wait_for_calls(world.claude, 5)
    finally:
        gate.set()
    told = sorted(int(reply.headers["x-route-max-tokens"]) for reply in replies.result())
    assert told == sorted(request.max_tokens for request in world.claude.calls)
    assert told[0] >= 16_384
    assert told[-1] * 15_000 <= dollars(5) / 16


def test_a_request_with_no_output_cap_leaves_with_one(world):
    world.configure(only=["PNX"], budgets={"spend": {"usd": 4}}).serve().chat(n=2).raise_for_status()
    assert world.openai.calls[0].max_tokens == 16_384


def test_a_long_prompt_is_held_at_the_long_context_rate(world):
    proxy = world.configure(only=["PNX"], budgets={"spend": {"usd": 1}}).serve()
    assert proxy.chat("7" * 300_000, model="PNX", max_tokens=10).status_code == 402
    assert proxy.chat("7" * 260_000, model="PNX", max_tokens=10).status_code == 200


def test_a_call_that_waited_in_vain_gets_429(world, monkeypatch):
    monkeypatch.setattr("router.desk.LONGEST_WAIT", 0.2)
    gate = threading.Event()
    world.claude.default = Reply(gate=gate)
    proxy = one_paid_engine(world, 0.3).serve()
    first = in_background(world, lambda: proxy.messages(max_tokens=16_000))
    try:
        wait_for_calls(world.claude, 1)
        second = proxy.messages(max_tokens=16_000)
    finally:
        gate.set()
    assert (first.result().status_code, second.status_code) == (200, 429)
    assert int(second.headers["retry-after"]) > 0


def test_a_call_in_flight_is_never_cut_and_is_booked_even_above_its_hold(world):
    gate = threading.Event()
    world.claude.default = Reply(tokens=Tokens(10, 100_000), ignore_cap=True, gate=gate)
    proxy = one_paid_engine(world, 1).serve()
    reply = in_background(world, lambda: proxy.messages(stream=True))
    wait_for_calls(world.claude, 1)
    world.route("budget", "set", "0")
    gate.set()
    assert "message_stop" in reply.result().text
    assert the_only_call(world).cost == dollars(1.50003)


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
def test_a_client_that_leaves_a_stream_cancels_the_call_and_leaves_one_estimated_row(world, path):
    world.claude.default = Reply(chunks=100, stall_after=2)
    proxy = one_paid_engine(world, 5).serve()
    body = {
        "model": "auto",
        "max_tokens": 500,
        "stream": True,
        "messages": [{"role": "user", "content": "Hi"}],
    }
    with proxy.http.stream("POST", path, json=body) as reply:
        next(line for line in reply.iter_lines() if "tok" in line and "token" not in line)
    call = the_only_call(world)
    assert (call.outcome, call.estimated, call.input_tokens > 0, call.output_tokens > 0) == (
        "cancelled",
        True,
        True,
        True,
    )

    def upstream_is_closed():
        assert (world.claude.cancelled, world.claude.open_streams) == (1, 0)

    eventually(upstream_is_closed)


def test_a_client_that_leaves_before_an_unstreamed_reply_is_still_booked_exactly(world):
    gate = threading.Event()
    world.claude.default = Reply(tokens=Tokens(1000, 200), gate=gate)
    proxy = one_paid_engine(world, 5).serve()
    body = {"model": "auto", "max_tokens": 500, "messages": [{"role": "user", "content": "Hi"}]}
    with pytest.raises(httpx.ReadTimeout):
        proxy.http.post("/v1/messages", json=body, timeout=httpx.Timeout(30, read=1))
    wait_for_calls(world.claude, 1)
    gate.set()
    call = the_only_call(world)
    assert (call.cost, call.estimated) == (dollars(0.006), False)


def test_an_upstream_that_stalls_is_booked_in_full(world):
    world.claude.default = Reply(stall_after=0)
    reply = one_paid_engine(world, 5, timeout=1).serve().messages(max_tokens=1000)
    assert reply.status_code == 504
    call = the_only_call(world)
    assert (call.outcome, call.estimated, call.output_tokens) == ("timeout", True, 1000)


def test_a_call_cut_off_by_kill_9_is_booked_in_full_at_the_next_start(world):
    world.claude.default = Reply(gate=threading.Event())
    proxy = one_paid_engine(world, 5).spawn()
    in_background(world, lambda: proxy.messages(max_tokens=2000))
    wait_for_calls(world.claude, 1)
    held = proxy.status()["budgets"][0]["held"]
    proxy.process.kill()
    proxy.process.wait()
    spend = world.serve().status()["budgets"][0]
    assert (spend["used"], spend["estimated"], spend["held"]) == (held, held, 0)
    assert (the_only_call(world).outcome, held > 0.03) == ("lost", True)


def test_sigterm_lets_calls_in_flight_finish(world):
    gate = threading.Event()
    world.claude.default = Reply(gate=gate)
    proxy = one_paid_engine(world, 5).spawn()
    replies = [in_background(world, lambda s=stream: proxy.messages(stream=s)) for stream in (False, True)]
    wait_for_calls(world.claude, 2)
    proxy.process.send_signal(signal.SIGTERM)

    def is_stopping():
        assert "Stopping" in proxy.log.read_text()

    eventually(is_stopping)
    gate.set()
    assert all("Anthropic" in reply.result().text for reply in replies)
    assert proxy.process.wait(30) == 0
    assert [(call.outcome, call.estimated) for call in world.calls()] == [("ok", False)] * 2


def test_the_command_line_and_two_proxies_share_one_ledger_and_one_cap(world):
    world.claude.default = Reply(tokens=Tokens(100, 2000), delay=0.02)
    proxies = [one_paid_engine(world, 1, budget={"steer": False}).serve() for _ in range(2)]
    for _ in range(5):
        world.route("record", "PNC", "1000", "0")
    bursts = [
        in_background(world, lambda p=p: at_once(30, lambda: p.messages("x" * 100, max_tokens=2000)))
        for p in proxies
    ]
    for _ in range(20):
        world.route("record", "PNC", "0", "0")
    assert {reply.status_code for burst in bursts for reply in burst.result()} == {200, 402}
    total = sum(call.cost for call in world.calls())
    assert dollars(0.95) < total == bill(world.claude) + dollars(0.015) <= dollars(1)
    assert dollars(world.json("status")["budgets"][0]["used"]) == total
    assert sum(call.outcome == "recorded" for call in world.calls()) == 25


def test_while_the_ledger_is_locked_no_paid_call_starts_and_finished_ones_are_booked_later(
    world, monkeypatch
):
    monkeypatch.setattr("router.store.sqlite.PATIENT_SECONDS", 0.2)
    gate = threading.Event()
    world.claude.default = Reply(tokens=Tokens(1000, 200), gate=gate)
    proxy = one_paid_engine(world, 5, "PNO").serve()
    in_flight = in_background(world, lambda: proxy.messages(model="PNC"))
    wait_for_calls(world.claude, 1)
    with closing(sqlite3.connect(world.home / "ledger.sqlite3", isolation_level=None)) as other_program:
        other_program.execute("BEGIN IMMEDIATE")
        gate.set()
        assert in_flight.result().status_code == 200
        refused = proxy.messages(model="PNC")
        assert (refused.status_code, "ledger" in refused.text) == (503, True)
        assert proxy.messages(headers=ARCHITECTURE).headers["x-route-engine"] == "PNO"
        assert proxy.status()["budgets"][0]["held"] > 0

    def all_is_booked():
        assert sorted((call.engine, call.cost) for call in world.calls()) == [
            ("PNC", dollars(0.006)),
            ("PNO", 0),
        ]

    eventually(all_is_booked)
    assert len(world.claude.calls) == 1
    assert proxy.messages(model="PNC").status_code == 200


def test_a_full_disk_stops_paid_calls_and_loses_no_row(world):
    proxy = one_paid_engine(world, 5).spawn()
    proxy.messages().raise_for_status()
    # A process that may not make its files any larger meets what it would on a full disk.
    size = (world.home / "ledger.sqlite3-wal").stat().st_size
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (size + 40_000, resource.RLIM_INFINITY))
    statuses = [proxy.messages().status_code for _ in range(12)]
    assert statuses[-1] == 503
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    proxy.messages().raise_for_status()
    assert sum(call.cost for call in world.calls()) == bill(world.claude)
    assert len(world.claude.calls) == statuses.count(200) + 2


def test_a_ledger_that_is_replaced_under_a_running_proxy_gets_its_later_calls(world, proxy):
    proxy.messages(model="PNC").raise_for_status()
    for file in world.home.glob("ledger.sqlite3*"):
        file.unlink()
    reply = proxy.messages(model="PNC")
    assert [call.id for call in world.calls()] == [reply.headers["x-route-call"]]

import asyncio
import gc
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import get_type_hints

import numpy as np
import pytest

import router as package
from router import BadRequest, BudgetRefusal, ConfirmationNeeded, EngineFailure, Router, RouterError
from router.api.results import Result
from router.clients.run_terms import RunTerms, key_with
from tests.simulated import Failure, Reply, Tokens
from tests.world import KEY, dollars, eventually

WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
STALLING = Reply("one two three four", stall_after=2)


@pytest.fixture
def router(world):
    with Router() as router:
        yield router


def held(router):
    return router.check_budget().budgets[0].held


def assert_declares_its_fields(result):
    if isinstance(result, Result) and type(result).__name__ != "Costs":
        assert set(result) == set(get_type_hints(type(result))), type(result)
        for value in result.values():
            for each in value if isinstance(value, list) else [value]:
                assert_declares_its_fields(each)


def test_the_public_names():
    assert package.__all__ == [
        *("AsyncStream", "BadRequest", "BudgetRefusal", "Busy", "Call", "Completion", "ConfirmationNeeded"),
        *("Decision", "EngineFailure", "LedgerError", "NoEngine", "Report", "Router", "RouterError"),
        *("SettingsError", "Status", "Stream"),
    ]
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert not hasattr(package, "Gateway")


def test_results_are_the_commands_json_and_declare_every_field(world, router):
    call = router.record("pnc", 1000, 500, cache_read=2000, session="s")
    status, decision, report = router.check_budget(), router.route("classify sentiment"), router.usage(30)
    assert call == json.loads(world.route("export").stdout)
    assert decision == world.json("classify sentiment")
    assert status.cost_7day == world.json("status")["cost_7day"]
    assert report.groups == world.json("report", 30)["groups"]
    assert status.cost_7day.pnc == status["cost_7day"]["total"] == report.total.cost_usd == call.cost_usd > 0
    for result in (call, status, decision, report, router.complete("Hello", model="PNX")):
        assert_declares_its_fields(result)
        assert json.loads(json.dumps(result)) == pickle.loads(pickle.dumps(result)) == result
    with pytest.raises(AttributeError, match="Status has no field 'precent'"):
        _ = status.precent


def test_it_sees_what_others_book_and_an_edit_of_the_settings(world, router):
    assert router.check_budget().recommended_routing == "quality_first"
    world.spend(40)
    assert router.check_budget().recommended_routing == "free_first"
    world.configure(budgets={"spend": {"usd": 1000, "window": "7d"}})
    assert router.check_budget().percent == 4


def test_labels_default_to_the_routers_and_only_those_given_narrow_usage(world):
    with Router(project="café 100%41", session="a") as router:
        assert router.record("PNC", 10, 10).project == "café 100%41"
        assert router.complete("Hi", model="PNX", session="b").call.session_id == "b"
        world.spend(1)
        assert router.usage().total.calls == 3
        assert {group.name for group in router.usage(by="session", project="café 100%41").groups} == {
            "a",
            "b",
        }


def test_inside_a_run_it_takes_the_runs_labels_and_privacy(world, router, monkeypatch):
    monkeypatch.setenv("ROUTER_API_KEY", key_with(KEY, RunTerms(session="night", local=True)))
    assert router.record("PNC", 1, 1).session_id == "night"
    assert router.route("research AI safety").engine == "PNO"


def test_a_call_is_booked_as_the_proxy_books_it(world, any_ledger, router, proxy):
    world.openai.script(*[Reply("Paris", tokens=Tokens(input=100, output=20, cache_read=50))] * 2)
    answer = router.complete("Capital?", model="PNX", system="Be brief.", max_tokens=300)
    proxy.chat("Capital?", "PNX").raise_for_status()
    ours, theirs = world.calls()
    assert (answer.text, answer.engine, answer.finish_reason) == ("Paris", "PNX", "stop")
    assert (answer.call.id, dollars(answer.cost_usd)) == (ours.id, theirs.cost)
    assert world.openai.requests[0].max_tokens == 300
    assert "Be brief." in world.openai.requests[0].text


@pytest.mark.parametrize(("engine", "provider"), [("PNX", "openai"), ("PNC", "claude"), ("PNG", "gemini")])
@pytest.mark.parametrize("stream", [False, True])
def test_tool_calls_come_whole_and_can_be_answered(world, engine, provider, stream):
    world.configure(engines={"PNG": {"agents": True}})
    provider = getattr(world, provider)
    provider.script(
        Reply("Looking.", tool_calls=[("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})])
    )
    messages = [{"role": "user", "content": "Weather?"}]
    with Router() as router:
        answer = router.complete(messages, model=engine, tools=[WEATHER], stream=stream)
        if stream:
            assert "".join(answer) == "Looking."
            answer = answer.completion
        cities = [json.loads(call["function"]["arguments"])["city"] for call in answer.tool_calls]
        assert (cities, answer.finish_reason) == (["Oslo", "Rome"], "tool_calls")
        results = [{"role": "tool", "tool_call_id": c["id"], "content": "sunny"} for c in answer.tool_calls]
        assert router.complete([*messages, answer.message, *results], model=engine, tools=[WEATHER]).text
    assert not provider.refused


@pytest.mark.parametrize(("engine", "provider"), [("PNC", "claude"), ("PNG", "gemini")])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("cap", "ending"), [(None, "stop"), (2, "length")])
def test_a_plain_text_is_answered_as_its_message_is(world, router, engine, provider, stream, cap, ending):
    getattr(world, provider).script(*[Reply("one two three four five six seven")] * 2)
    answers = []
    for prompt in ("Count", [{"role": "user", "content": "Count"}]):
        answer = router.complete(prompt, model=engine, max_tokens=cap, stream=stream)
        if stream:
            assert "".join(answer) == answer.completion.text
            answer = answer.completion
        answers.append((answer.text, answer.message["content"], answer.finish_reason, answer.cost_usd))
    assert answers[0] == answers[1]
    assert (answer.text[:3], answer.finish_reason) == ("one", ending)


def test_it_fails_over(world, router):
    world.ollama.script(*[Failure(500, retry_after=60)] * 2)
    assert router.complete("Hello", task_type="chat").engine == "PNG"


@pytest.mark.parametrize("stream", [False, True])
def test_a_refusal_is_raised_by_the_call_and_names_the_keyword(world, router, stream):
    world.spend(46)
    with pytest.raises(ConfirmationNeeded, match="Pass `confirm=True`"):
        router.complete("Hi", model="PNX", stream=stream)
    assert router.complete("Hi", model="PNX", confirm=True).mode == "free_only"
    with pytest.raises(BudgetRefusal, match="paused"):
        router.complete("Hi", model="PNX", confirm=True, session="s", budget=0, stream=stream)


@pytest.mark.parametrize("leave", ["close", "drop", "close the router"])
def test_an_abandoned_stream_is_booked_and_frees_its_hold(world, router, leave):
    world.openai.script(STALLING)
    stream = router.complete("Count", model="PNX", stream=True)
    assert (next(stream).strip(), stream.decision.engine) == ("one", "PNX")
    assert held(router) > 0
    with pytest.raises(RouterError, match="has not ended"):
        _ = stream.completion
    if leave == "close":
        stream.close()
        assert stream.completion.text.startswith("one")
        assert stream.completion.call.estimated
    elif leave == "drop":
        del stream
    else:
        router.close()
        with pytest.raises(RouterError, match="was closed"):
            list(stream)

    def is_booked():
        assert [call.outcome for call in world.calls()] == ["cancelled"]

    eventually(is_booked)
    assert held(router) == 0


def test_a_stream_that_is_closed_just_as_it_ends_still_has_its_row(world, router):
    for _ in range(10):
        world.openai.script(Reply("one"))
        with router.complete("Count", model="PNX", stream=True) as stream:
            next(stream)
        assert stream.completion.call.id == world.calls()[-1].id


def test_a_stream_that_breaks_raises_and_keeps_what_came(world, router):
    world.openai.script(Reply("one two three", break_after=2))
    stream = router.complete("Count", model="PNX", stream=True)
    with pytest.raises(EngineFailure):
        list(stream)
    assert (stream.completion.text.split(), stream.completion.call.outcome) == (["one", "two"], "broken")


def test_a_router_that_is_dropped_finishes_its_stream_and_leaves_no_thread(world):
    before = set(threading.enumerate())
    stream = Router().complete("Hello", model="PNX", stream=True)
    gc.collect()
    assert "".join(stream) == stream.completion.text != ""
    del stream

    def threads_are_gone():
        gc.collect()
        assert not {thread.name for thread in set(threading.enumerate()) - before} & {"router", "ledger"}

    eventually(threads_are_gone)


def test_a_lease_is_renewed_while_the_program_does_something_else(world, monkeypatch):
    monkeypatch.setattr("router.desk.TEND_SECONDS", 0.01)
    world.openai.script(STALLING)

    def expiry():
        with world.books() as books, books.reading():
            return books.ledger.holds.leases()[0].expires_at

    def is_renewed():
        assert expiry() > first

    with Router() as router, router.complete("Count", model="PNX", stream=True):
        first = expiry()
        eventually(is_renewed)


def test_threads_share_one_router_and_the_cap_holds(world):
    world.configure(only=["PNX"], budgets={"spend": {"usd": 0.05, "window": "7d"}})
    world.openai.script(*[Reply(tokens=Tokens(input=10, output=500))] * 40)

    def work(_):
        router.record("PNX", 0, 0)
        router.check_budget()
        try:
            return dollars(router.complete("Hi", model="PNX", max_tokens=500).cost_usd)
        except BudgetRefusal:
            return 0

    with Router() as router, ThreadPoolExecutor(8) as pool:
        costs = list(pool.map(work, range(40)))
    assert 0 in costs
    assert 0 < sum(costs) == sum(call.cost for call in world.calls()) <= dollars(0.05)


async def test_async_calls_run_together_and_plain_ones_work_inside_a_loop(world):
    gate = threading.Event()
    world.openai.script(Reply("slow", gate=gate), Reply("a quick one"))
    async with Router() as router:
        slow = asyncio.create_task(router.acomplete("Hi", model="PNX"))
        while not world.openai.requests:
            await asyncio.sleep(0.01)
        async with await router.acomplete("Hi", model="PNX", stream=True) as stream:
            assert "".join([piece async for piece in stream]) == "a quick one"
        gate.set()
        assert (await slow).text == "slow"
        assert router.complete("Hi", model="PNX").call.outcome == stream.completion.call.outcome == "ok"


async def test_a_cancelled_paid_call_is_heard_out_and_booked_exactly(world):
    gate = threading.Event()
    world.openai.script(Reply(gate=gate, tokens=Tokens(input=7, output=9)))
    async with Router() as router:
        task = asyncio.create_task(router.acomplete("Hi", model="PNX"))
        while not world.openai.requests:
            await asyncio.sleep(0.01)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        gate.set()
    assert [(call.output_tokens, call.estimated) for call in world.calls()] == [(9, False)]


def test_one_router_serves_one_event_loop_after_another(world, router):
    async def first_word():
        async with await router.acomplete("Count", model="PNX", stream=True) as stream:
            return await anext(stream)

    world.openai.script(STALLING, STALLING)
    assert [asyncio.run(first_word()).strip() for _ in range(2)] == ["one", "one"]
    assert [call.outcome for call in world.calls()] == ["cancelled"] * 2


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda r: r.complete("Hi", privat=True), TypeError, "private"),
        (lambda r: r.complete("  "), BadRequest, "not empty"),
        (lambda r: r.complete(None), BadRequest, "list of messages"),
        (lambda r: r.complete(["Hi"]), BadRequest, "message"),
        (lambda r: r.complete("Hi", tools=[object()]), BadRequest, "JSON"),
        (lambda r: r.complete("Hi", model="nonesuch"), BadRequest, "auto"),
        (lambda r: r.complete("Hi", budget=float("nan")), BadRequest, "^budget: "),
        (lambda r: r.route("Hi", task_type="poetry"), BadRequest, "^task_type: .*coding"),
        (lambda r: r.check_budget(session="a\nb"), BadRequest, "^session: .*characters$"),
        (lambda r: r.record("PNC", -1, 0), BadRequest, "whole numbers"),
        (lambda r: r.record("PNC", 1.5, 0), BadRequest, "whole numbers"),
        (lambda r: r.record("PNZ", 1, 0), RouterError, "no engine 'PNZ'"),
        (lambda r: r.usage(0), BadRequest, "^days: "),
        (lambda r: r.usage(by="colour"), BadRequest, "^by: "),
        (lambda r: Router("no-such.yaml"), RouterError, "no-such.yaml"),
    ],
)
def test_a_mistake_is_named_and_books_nothing(world, router, mistake, error, words):
    with pytest.raises(error, match=words):
        mistake(router)
    assert world.calls() == []


def test_record_takes_numpys_counts_and_refuses_an_engine_that_is_no_name(world):
    with Router() as router:
        assert router.record("PNC", np.int64(1200), np.int32(30)).input_tokens == 1200
        with pytest.raises(BadRequest, match="by name"):
            router.record(None, 1, 1)

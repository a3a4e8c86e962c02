"""A hold covers what the provider can bill, also for the parts of a call that its body does not show."""

import threading

import pytest

from tests.simulated import Reply, Tokens
from tests.test_cap import in_background, one_paid_engine
from tests.world import dollars, eventually

WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 4}


def held_for(world, proxy, provider, send):
    """In dollars."""
    gate, seen = threading.Event(), len(provider.requests)
    provider.default = Reply(gate=gate)
    reply = in_background(world, send)

    def has_arrived():
        assert len(provider.requests) > seen, reply.done() and reply.result().text

    eventually(has_arrived)
    held = proxy.status()["budgets"][0]["held"]
    gate.set()
    reply.result()
    return held


def test_each_use_of_a_providers_tool_is_held_as_another_reading_of_the_prompt(world):
    proxy = one_paid_engine(world, 50).serve()
    text = "0a1b " * 40_000
    held = held_for(world, proxy, world.claude, lambda: proxy.messages(text, tools=[WEB_SEARCH]))
    assert held >= 5 * len(text) * 3e-6


def test_an_advisor_is_held_at_its_own_rates_and_refused_if_it_has_none(world):
    proxy = one_paid_engine(world, 0.5).serve()
    advisor = {"type": "advisor_20260301", "name": "advisor", "max_uses": 1}
    dear = proxy.messages(tools=[advisor | {"model": "claude-opus-5-6"}], max_tokens=10_000)
    unknown = proxy.messages(tools=[advisor | {"model": "claude-sage"}])
    assert (dear.status_code, unknown.status_code, "claude-sage" in unknown.text) == (402, 400, True)
    assert not world.claude.requests


def test_a_tier_that_the_account_chooses_by_itself_is_held_from_then_on(world):
    proxy = world.configure(only=["PNX"]).serve()

    def ask():
        return proxy.chat(model="PNX", max_tokens=1000)

    usual = held_for(world, proxy, world.openai, ask)
    world.openai.default = Reply(service_tier="priority")
    ask()
    assert held_for(world, proxy, world.openai, ask) == pytest.approx(2 * usual)


def test_the_dearest_region_is_held_unless_the_accounts_replies_show_that_it_has_none(world):
    proxy = world.configure(only=["PNC"]).serve()
    first = held_for(world, proxy, world.claude, lambda: proxy.messages(model="PNC"))
    second = held_for(world, proxy, world.claude, lambda: proxy.messages(model="PNC"))
    world.claude.default = Reply(usage={"inference_geo": "us"})
    proxy.messages(model="PNC")
    third = held_for(world, proxy, world.claude, lambda: proxy.messages(model="PNC"))
    assert first == third == pytest.approx(1.1 * second)


def test_an_implausibly_low_count_does_not_vouch_for_the_next_turn(world):
    proxy = one_paid_engine(world, 50).serve()
    text = "word " * 60_000
    world.claude.default = Reply(tokens=Tokens(10, 1))
    proxy.messages(text, max_tokens=1)
    assert held_for(world, proxy, world.claude, lambda: proxy.messages(text, max_tokens=1)) >= 50_000 * 3e-6


def test_a_stall_is_booked_at_no_less_than_the_input_that_was_counted(world):
    proxy = one_paid_engine(world, 50, timeout=1).serve()
    world.claude.default = Reply(tokens=Tokens(100_000, 1), stall_after=0)
    proxy.messages(stream=True)
    [call] = world.calls()
    assert (call.input_tokens, call.output_tokens, call.cost) == (100_000, 1000, dollars(0.315))

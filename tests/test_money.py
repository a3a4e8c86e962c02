"""What a call costs, from the provider's bytes to the ledger's row."""

from datetime import UTC, datetime
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from router.budget.windows import to_micros
from router.config.prices import PriceBook
from router.config.settings import load_settings
from router.decide.ticket import task_request
from router.errors import SettingsError
from router.lineup import Lineup
from router.pricing.entries import Unpriced, stated_tariff, table_tariff
from router.pricing.money import format_usd, parse_usd
from router.pricing.sizing import Size, worst_case
from router.pricing.tariff import cost_of
from router.types import Usage
from tests.simulated import Reply, Tokens
from tests.world import dollars

TODAY = to_micros(datetime(2027, 1, 5, tzinfo=UTC))
COUNTS = st.integers(0, 10**7)
RATES = st.decimals("0.001", "600", places=6)


def cost(model, at=TODAY, **usage):
    return cost_of([(Usage(**usage), PriceBook(load_settings()).tariff(model))], at).total


@pytest.mark.parametrize(
    ("engine", "tokens", "usd"),
    [
        ("PNC", Tokens(input=10, cache_write=10_000, output=100), 0.02602),
        ("PNC", Tokens(cache_write_long=100_000), 0.40),
        ("PNX", Tokens(input=1000, cache_write=9000), 0.0245),
        ("PNG", Tokens(input=200, cache_read=800, output=100, reasoning=90), 0.000334),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_each_token_class_is_booked_at_its_own_rate(world, engine, tokens, usd, stream):
    world.claude.default = world.openai.default = world.gemini.default = Reply(tokens=tokens)
    proxy = world.configure(engines={"PNG": {"free": False}}).serve()
    reply = (proxy.messages if engine == "PNC" else proxy.chat)(model=engine, stream=stream)
    [call] = world.calls()
    assert (call.cost, call.estimated, call.id) == (dollars(usd), False, reply.headers["x-route-call"])
    assert reply.headers.get("x-route-cost") == (None if stream else str(usd))


def test_the_designs_example_costs_exactly_what_it_says(world):
    world.configure(
        engines={"PNK": {"price": {"input": 3, "output": 15, "cache_read": 0.30, "cache_write": 3.75}}}
    )
    assert (
        world.json("record", "PNK", 5000, 2500, "--cache-read", 1000, "--cache-write", 500)["cost_usd"]
        == 0.054675
    )
    assert world.json("record", "PNK", 1000, 0, "--model", "claude-haiku-5-5")["cost_usd"] == 0.0001


def test_a_chat_client_sees_anthropics_cached_tokens_inside_its_prompt_tokens(world, proxy):
    world.claude.default = Reply(tokens=Tokens(input=10, cache_read=900, cache_write=90, output=5))
    usage = proxy.chat(model="PNC").json()["usage"]
    assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (1000, 900)


def test_work_done_by_another_model_within_a_call_is_priced_as_that_model(world, proxy):
    iterations = [
        {"type": "message", "input_tokens": 1000, "output_tokens": 100},
        {
            "type": "advisor_message",
            "model": "claude-haiku-5-5",
            "input_tokens": 10_000,
            "output_tokens": 1000,
        },
    ]
    world.claude.default = Reply(tokens=Tokens(1000, 100), usage={"iterations": iterations})
    proxy.messages(model="PNC")
    assert world.calls()[0].cost == dollars(0.003 + 0.0015)


def test_a_reply_with_no_usage_is_booked_as_an_estimate_and_never_as_nothing(world, proxy):
    world.openai.default = Reply("word " * 100, omit_usage=True)
    proxy.chat(model="PNX")
    [call] = world.calls()
    assert (call.estimated, call.output_tokens >= 100, call.cost > 0) == (True, True, True)


def test_a_long_prompt_reprices_the_whole_request():
    assert cost("anthropic/claude-haiku-5-5", input=100_000, output=1000) == dollars(0.0105)
    assert cost("anthropic/claude-haiku-5-5", input=1, cache_read=100_000, output=1000) == dollars(0.0075005)
    assert cost("openai/gpt-6.2-sol", input=300_000, output=1000) == dollars(1.215)


def test_the_replys_tier_and_region_and_searches_change_the_price():
    assert cost("openai/gpt-6.2-sol", input=1000, service_tier="priority") == dollars(0.004)
    assert cost("anthropic/claude-sonnet-5-6", input=1000, region="us", web_searches=2) == dollars(0.0222)


def test_a_scheduled_price_applies_by_the_calls_time():
    before = to_micros(datetime(2026, 12, 30, tzinfo=UTC))
    assert cost("gemini/gemini-3.8-flash", input=10**5) == 2 * cost(
        "gemini/gemini-3.8-flash", before, input=10**5
    )


def test_a_paid_model_with_no_price_is_an_error_that_names_the_setting(world):
    world.configure(engines={"PNX": {"model": "openai/gpt-6.2-sol-turbo"}})
    with pytest.raises(SettingsError, match=r"engines\.PNX\.price"):
        Lineup()
    assert "engines.PNX.price" in world.route("record", "PNX", 1, 1, status=2).stderr


def test_an_entry_with_a_rule_that_is_not_implemented_is_unpriced():
    with pytest.raises(Unpriced, match="lunar_pricing"):
        table_tariff({"input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6, "lunar_pricing": [1]}, "")


@given(st.tuples(*[COUNTS] * 5), st.tuples(*[RATES] * 5))
def test_a_cost_is_the_exact_sum_rounded_once(counts, rates):
    classes = ("input", "output", "cache_read", "cache_write", "cache_write_long")
    tariff = stated_tariff(dict(zip(classes, rates, strict=True)), "anthropic", "")
    exact = sum(Fraction(rate) * 1000 * count for rate, count in zip(rates, counts, strict=True))
    total = cost_of([(Usage(**dict(zip(classes, counts, strict=True))), tariff)], TODAY).total
    assert abs(total - exact) <= Fraction(1, 2)


def test_a_hold_covers_whatever_the_provider_can_make_of_its_tokens(world):
    paid = [option for option in Lineup().roster.options if option.tier != "free"]

    @given(st.sampled_from(paid), st.integers(0, 900_000), st.integers(0, 128_000), st.data())
    def check(option, prompt, output, data):
        worst = worst_case(task_request("Hi"), option.offer, option.tariff, TODAY, Size(prompt, prompt))
        written = data.draw(st.integers(0, prompt))
        region = data.draw(st.sampled_from([None, "us"]))
        usage = Usage(input=prompt - written, cache_write=written, output=output, region=region)
        assert cost_of([(usage, option.tariff)], TODAY).total <= worst.cost(output)

    check()


@given(st.integers(0, 10**17))
def test_an_exact_amount_reads_back_as_itself(nanos):
    assert parse_usd(format_usd(nanos, exact=True)) == nanos


def test_a_price_typed_per_thousand_tokens_is_refused(world):
    world.configure(engines={"PNK": {"price": {"input": 0.003, "output": 0.015}}})
    assert "multiply by 1,000" in world.route("record", "PNK", 1, 1, status=2).stderr

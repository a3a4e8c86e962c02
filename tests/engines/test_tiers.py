"""A call in any service tier is held, and booked, at no less than that tier can cost."""

import pytest

from tests.simulated import Reply, Tokens
from tests.world import dollars


@pytest.mark.parametrize(
    ("tier", "usd"),
    [("default", 0.002), ("on_demand", 0.002), ("flex", 0.002), ("fast", 0.004), ("warp", 0.006)],
)
def test_a_reply_is_booked_at_its_tier_or_else_the_dearest_that_it_can_be(world, proxy, tier, usd):
    world.openai.default = Reply(tokens=Tokens(input=1000), service_tier=tier)
    proxy.chat(model="PNX")
    assert world.calls()[0].cost == dollars(usd)


def test_fast_is_held_as_priority_and_an_unknown_tier_as_the_dearest(world):
    proxy = world.configure(only=["PNX"], budgets={"spend": {"usd": 0.25}}).serve()

    def admits(tier, cap):
        return proxy.chat(model="PNX", service_tier=tier, max_tokens=cap).status_code != 402

    tiers = ("auto", "flex", "priority", "fast", "ultrafast", "scale")
    assert [admits(tier, 16_000) for tier in tiers] == [True, True, False, False, False, False]
    assert [admits(tier, 10_000) for tier in tiers] == [True, True, True, True, False, False]


def test_a_reply_in_an_unknown_tier_is_an_estimate_and_its_account_is_held_at_the_dearest(world):
    proxy = world.configure(only=["PNX"], budgets={"spend": {"usd": 0.25}}).serve()
    world.openai.script(Reply(service_tier="default"), Reply(service_tier="warp"))
    statuses = [proxy.chat(model="PNX", max_tokens=10_000).status_code for _ in range(3)]
    assert (statuses, [call.estimated for call in world.calls()]) == ([200, 200, 402], [False, True])

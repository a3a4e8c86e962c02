import pytest

from router.types import DAY, DOLLAR, MINUTE
from tests.reports.ledgers import add, call, now

PRICES = {
    "claude-sonnet-5-6": {"input": 3, "output": 15, "cache_read": 0.3},
    "claude-haiku-5-5": {"input": 1, "output": 5, "cache_read": 0.1},
}


@pytest.fixture
def book(world):
    """Calls a minute apart, priced as above, that began 15 days ago: a month is twice as much."""
    world.configure(prices=PRICES)
    start, made = now() - 15 * DAY, []

    def series(count, plain=0, output=0, read=0, apart=MINUTE, **fields):
        tokens = {"input_tokens": plain, "output_tokens": output, "cache_read_tokens": read}
        fields = {"cost": plain * 3000 + output * 15_000 + read * 300, **tokens, **fields}
        made.extend(add(world, [call(len(made) + n, start + n * apart, **fields) for n in range(count)]))

    return series


def tips(world):
    return {tip["kind"]: tip for tip in world.json("advise")["tips"]}


def test_too_little_data_is_said_to_be_so(world, book):
    book(3, plain=10**6, task_type="chat")
    assert "too little data" in world.route("advise").stdout
    assert world.json("advise")["enough_data"] is False


def test_sound_use_gets_no_advice(world, book):
    book(50, plain=500, read=40_000, output=900, session="s", task_type="coding", agent="main")
    book(50, plain=10**6, task_type="chat", engine="PNO", billing="free", cost=0, session="local")
    book(50, plain=200_000, task_type="chat", billing="subscription", cost=0, session="plan")
    assert "No saving stands out" in world.route("advise").stdout


@pytest.mark.parametrize("work", [{"task_type": "summarization"}, {"agent": "Explore", "engine": "PNK"}])
def test_light_work_is_priced_on_the_economy_model(world, book, work):
    book(100, plain=10_000, output=1000, **work)
    tip = tips(world)["economy"]
    assert tip["monthly_saving_usd"] == pytest.approx(2 * 100 * (0.045 - 0.015))
    assert "PNC/claude-haiku-5-5" in tip["change"]
    assert "$6.00" in world.route("advise").stdout


def test_the_cache_is_advised_only_for_prompts_that_it_could_have_kept(world, book):
    book(40, plain=50_000, session="slow", apart=10 * MINUTE)
    book(40, plain=50_000)
    assert tips(world) == {}
    book(41, plain=50_000, session="quick")
    tip = tips(world)["cache"]
    assert tip["monthly_saving_usd"] == pytest.approx(2 * 40 * 0.05 * (3 - 0.3))
    assert "cache_control" in tip["change"]


def test_a_swollen_session_is_named(world, book):
    book(100, read=250_000, session="long-haul")
    tip = tips(world)["context"]
    assert "long-haul" in tip["title"]
    assert tip["monthly_saving_usd"] == pytest.approx(2 * 100 * 0.2 * 0.3)


def test_an_unusually_costly_agent_is_named(world, book):
    for agent, output in (("a", 1000), ("b", 1000), ("glutton", 10_000)):
        book(20, output=output, agent=agent)
    tip = tips(world)["costly"]
    assert "glutton" in tip["title"]
    assert tip["monthly_saving_usd"] == pytest.approx(2 * 20 * (0.15 - 0.03))


def test_repeated_failures_are_priced_by_what_broke_off(world, book):
    book(30, output=1000)
    book(8, outcome="error", engine="PNX")
    book(2, outcome="timeout", engine="PNX", cost=DOLLAR)
    tip = tips(world)["failures"]
    assert (tip["title"], tip["monthly_saving_usd"]) == ("Fix the failures on PNX", 4)


def test_the_same_work_on_two_engines_gives_tips_that_can_be_told_apart(world, book):
    for engine in ("PNC", "PNK"):
        book(30, plain=10_000, output=1000, task_type="chat", engine=engine)
    assert len({tip["title"] for tip in world.json("advise")["tips"] if tip["kind"] == "economy"}) == 2

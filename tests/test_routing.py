"""Which engine is chosen, and why."""

import pytest

from tests.simulated import Failure, Reply, Tokens
from tests.world import eventually

TOOLS = [
    {"type": "function", "function": {"name": "read", "parameters": {"type": "object", "properties": {}}}}
]
PICTURE = [{"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}]
ARCHITECTURE = {"x-route-task": "architecture"}


def served(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-route-engine"]


def model_of(reply):
    served(reply)
    return reply.headers["x-route-model"].partition("/")[2]


def at_percent(world, percent):
    world.spend(percent / 2)


@pytest.mark.parametrize(
    ("task", "engines"),
    [
        ("research AI safety", ["PNG", "PNG", "PNG", "PNG"]),
        ("complex architecture design", ["PNC", "PNC", "PNG", "PNG"]),
        ("classify sentiment", ["PNO", "PNO", "PNO", "PNO"]),
    ],
)
def test_the_twelve_outcomes_hold_with_the_shipped_matrix(world, task, engines):
    decisions = []
    for more in (15, 50, 10, 20):
        at_percent(world, more)
        decisions.append(world.json(task))
    assert [decision["mode"] for decision in decisions] == [
        "quality_first",
        "balanced",
        "free_first",
        "free_only",
    ]
    assert [decision["engine"] for decision in decisions] == engines


@pytest.mark.parametrize(
    ("task_types", "best"),
    [
        (["research"], ["PNG", "PNC"]),
        (["classification", "extraction", "summarization", "translation", "chat"], ["PNO", "PNG"]),
        (["coding"], ["PNK", "PNC", "PNX"]),
        (["architecture"], ["PNC", "PNK"]),
        (["review"], ["PNX", "PNC"]),
        (["reasoning", "writing", "general"], ["PNC"]),
    ],
)
def test_each_task_type_has_its_best_engines_first(world, task_types, best):
    for task_type in task_types:
        decision = world.json("some task", "--type", task_type)
        assert [decision["engine"], *decision["fallbacks"]][: len(best)] == best


def test_with_no_engine_ready_the_choice_is_still_shown_but_a_call_gets_503(world, monkeypatch):
    world.configure(only=["PNC", "PNX"])
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-route-test")
    decision = world.json("complex architecture design")
    assert (decision["engine"], decision["ready"]) == ("PNC", False)
    reply = world.serve().chat()
    assert reply.status_code == 503
    assert "ANTHROPIC_API_KEY" in reply.text
    assert "OPENAI_API_KEY holds the proxy's own key" in reply.text


def test_a_priced_model_is_served_as_asked_until_the_budget_tightens(world, proxy):
    assert (
        model_of(proxy.messages(model="claude-opus-5-6", headers={"x-route-task": "chat"}))
        == "claude-opus-5-6"
    )
    assert world.calls()[0].model == "anthropic/claude-opus-5-6"
    at_percent(world, 55)
    assert served(proxy.messages(model="claude-opus-5-6", headers={"x-route-task": "chat"})) == "PNO"


def test_a_cheap_model_is_not_swapped_for_a_dearer_one_while_anything_else_can_serve(world, proxy):
    at_percent(world, 55)
    assert model_of(proxy.messages(model="auto", headers=ARCHITECTURE)) == "claude-sonnet-5-6"
    assert served(proxy.messages(model="claude-haiku-5-5", headers=ARCHITECTURE)) == "PNG"


def test_an_engine_is_named_in_any_case_or_with_a_model(proxy):
    assert served(proxy.chat(model="pnx")) == "PNX"
    reply = proxy.messages(model="PNK/claude-haiku-5-5")
    assert (served(reply), reply.json()["model"]) == ("PNK", "claude-haiku-5-5")


@pytest.mark.parametrize(
    ("model", "named"),
    [
        ("gpt-9000", "`auto`"),
        ("PNC/claude-9000", "prices"),
        ("PNG/gemini-3.8-flash", "it serves"),
        ("PNO/x", "it serves"),
    ],
)
def test_a_model_that_is_not_known_is_refused_and_costs_nothing(world, proxy, model, named):
    reply = proxy.chat(model=model)
    assert reply.status_code == 400
    assert named in reply.json()["error"]["message"]
    assert not world.calls()


def test_a_local_model_is_served_locally_or_refused(world, proxy):
    assert served(proxy.chat(model="llama3.2:3b", headers=ARCHITECTURE)) == "PNO"
    world.ollama.default = Failure.server_error()
    assert proxy.chat(model="llama3.2:3b").status_code >= 500
    assert not world.claude.calls
    assert not world.gemini.calls


def test_from_ninety_percent_a_paid_call_needs_confirmation_and_past_the_limit_an_override(world, proxy):
    confirmed = {"x-route-confirm": "true"}
    at_percent(world, 92)
    refused = proxy.messages(model="PNC")
    assert refused.status_code == 402
    assert all(words in refused.text for words in ("'spend'", "frees up in about 7 days", "budget override"))
    assert served(proxy.messages(model="PNC", headers=confirmed)) == "PNC"
    assert served(proxy.messages(headers=confirmed | ARCHITECTURE)) == "PNG"
    at_percent(world, 8)
    assert proxy.messages(model="PNC", headers=confirmed).status_code == 402
    world.route("budget", "override", "25")
    assert served(proxy.messages(model="PNC")) == "PNC"


def test_the_mode_header_can_only_tighten(world, proxy):
    assert served(proxy.chat(headers=ARCHITECTURE | {"x-route-mode": "free_only"})) == "PNG"
    at_percent(world, 95)
    assert proxy.chat(headers={"x-route-mode": "quality_first"}).headers["x-route-mode"] == "free_only"


def test_private_and_local_keep_a_prompt_from_the_engines_that_they_exclude(world, proxy):
    research = {"x-route-task": "research"}
    assert served(proxy.chat(headers=research | {"x-route-private": "true"})) == "PNC"
    assert served(proxy.chat(headers=research | {"x-route-local": "true"})) == "PNO"
    assert proxy.chat(model="PNG", headers={"x-route-private": "true"}).status_code == 403
    assert not world.gemini.requests


def test_an_ability_that_an_engine_lacks_rules_it_out_before_it_is_called(world, proxy):
    assert served(proxy.chat(PICTURE, headers={"x-route-task": "chat"})) == "PNG"
    refused = proxy.chat(PICTURE, model="PNO")
    assert (refused.status_code, "cannot take images" in refused.text) == (400, True)
    assert not world.ollama.calls


def test_agent_work_reaches_a_weak_engine_only_when_named_or_at_free_only(world, proxy):
    assert served(proxy.chat("thanks!", tools=TOOLS)) == "PNC"
    assert served(proxy.chat(tools=TOOLS, model="PNO")) == "PNO"
    at_percent(world, 75)
    assert model_of(proxy.chat(tools=TOOLS)) == "claude-haiku-5-5"
    at_percent(world, 20)
    assert served(proxy.chat(tools=TOOLS)) == "PNO"
    assert not world.gemini.calls


def test_agent_work_takes_a_weak_engine_when_no_better_one_is_set_up(world):
    assert served(world.configure(only=["PNO"]).serve().chat(tools=TOOLS)) == "PNO"


def test_a_failure_does_not_send_agent_work_to_a_weak_engine(world):
    world.claude.default = Failure.overloaded()
    reply = (
        world.configure(only=["PNC", "PNO"])
        .serve()
        .messages(tools=[{"name": "read", "input_schema": {"type": "object"}}])
    )
    assert reply.status_code == 529
    assert not world.ollama.calls


def test_a_prompt_too_long_for_every_engine_gets_the_error_that_makes_clients_compact(world):
    proxy = world.configure(only=["PNC", "PNO"], engines={"PNC": {"context": 40_000}}).serve()
    reply = proxy.chat("word " * 50_000)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "context_length_exceeded")
    assert reply.json()["error"]["message"].startswith("prompt is too long: ")


def test_a_prompt_that_fits_only_engines_that_the_budget_bars_gets_the_budgets_refusal(world):
    at_percent(world, 95)
    assert world.configure(only=["PNC", "PNO"]).serve().chat("word " * 50_000).status_code == 402


def test_a_conversation_stays_on_its_engine_unless_a_move_gains_enough(proxy):
    def turn(task, *said):
        messages = [
            {"role": "assistant" if n % 2 else "user", "content": text} for n, text in enumerate(said)
        ]
        return served(proxy.chat(messages=messages, headers={"x-route-task": task}))

    assert turn("chat", "Hi") == "PNO"
    assert turn("architecture", "Hi", "Hello", "Design a bank") == "PNC"
    assert turn("chat", "Hi", "Hello", "Design a bank", "Like so", "Go on") == "PNC"
    assert turn("coding", "Hi", "Hello", "Design a bank", "Like so", "Go on", "More", "Write it") == "PNC"


def test_a_warm_conversation_is_known_to_another_process_and_estimated_at_cache_rates(world, proxy):
    history = [{"role": "user", "content": "long file " * 20_000}]
    world.claude.default = Reply("Read.", tokens=Tokens(cache_write=50_000, output=5))
    served(proxy.messages(messages=history, headers=ARCHITECTURE))
    history += [{"role": "assistant", "content": "Read."}, {"role": "user", "content": "Now code it"}]
    assert served(world.serve().messages(messages=history, headers={"x-route-task": "coding"})) == "PNC"
    cold, warm = (call.estimated_cost for call in world.calls())
    assert warm < cold / 5


def test_a_conversation_that_a_failure_moved_returns_when_its_engine_recovers(world, proxy):
    history = [{"role": "user", "content": "Review this"}]
    world.openai.script(*[Failure.rate_limited(0.2)] * 2)
    assert served(proxy.chat(messages=history, headers={"x-route-task": "review"})) == "PNC"
    history += [{"role": "assistant", "content": "Fine."}, {"role": "user", "content": "And this"}]
    eventually(
        lambda: is_equal(served(proxy.chat(messages=history, headers={"x-route-task": "review"})), "PNX")
    )


def test_history_kept_by_a_provider_stays_with_it_or_is_refused_clearly(world, proxy):
    create = proxy.openai().responses.with_raw_response.create
    kept = create(model="PNX", input="Remember 7").parse()
    assert create(model="auto", input="Hi", previous_response_id=kept.id).headers["x-route-engine"] == "PNX"
    not_kept = create(model="PNC", input="Remember 7").parse()
    reply = proxy.http.post(
        "/v1/responses", json={"model": "auto", "input": "?", "previous_response_id": not_kept.id}
    )
    assert (reply.status_code, "Send the whole conversation" in reply.text) == (400, True)
    at_percent(world, 95)
    reply = proxy.http.post(
        "/v1/responses", json={"model": "auto", "input": "?", "previous_response_id": kept.id}
    )
    assert reply.status_code == 402


def is_equal(actual, expected):
    assert actual == expected


def test_a_local_window_keeps_room_for_an_agents_answer(world):
    proxy = world.configure(only=["PNO"]).serve()
    tools = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
    nearly_full = "word " * 23_500
    assert "prompt is too long" in proxy.chat(nearly_full, tools=tools).text
    assert proxy.chat(nearly_full).status_code == 200

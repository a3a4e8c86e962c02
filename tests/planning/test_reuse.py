"""The cache of exact repeats."""

import pytest

from router import gateway
from router.booking.keys import Rate
from router.store.answers import ROW_BYTES, Answers, Origin
from router.types import HOUR
from tests.planning.team import headers_of_new_key, revoke
from tests.simulated import Failure, Reply, Tokens
from tests.world import dollars

ASKED = [{"role": "user", "content": "Capital of France?"}]


@pytest.fixture
def cached(world):
    return world.configure(cache=True)


def is_hit(reply):
    return reply.headers.get("x-route-cache") == "hit"


def request_of(format, model, stream):
    gemini_action = "streamGenerateContent?alt=sse" if stream else "generateContent"
    usual = {"model": model, "stream": stream}
    return {
        "chat": ("/v1/chat/completions", usual | {"messages": ASKED}),
        "messages": ("/v1/messages", usual | {"messages": ASKED, "max_tokens": 100}),
        "responses": ("/v1/responses", usual | {"input": "Capital of France?"}),
        "gemini": (f"/v1beta/models/{model}:{gemini_action}", {"contents": [{"parts": [{"text": "Hi"}]}]}),
    }[format]


@pytest.mark.parametrize("engine", ["PNC", "PNX", "PNG"])
def test_a_repeat_gets_the_same_bytes_for_nothing_in_every_format(cached, engine):
    proxy = cached.serve()
    for format in ("chat", "messages", "responses", "gemini"):
        for stream in (False, True):
            path, body = request_of(format, engine, stream)
            first, again = (proxy.http.post(path, json=body, headers={"x-route-agent": a}) for a in "ab")
            paid, hit = cached.calls()[-2:]
            assert (first.status_code, is_hit(first), is_hit(again)) == (200, False, True), (format, stream)
            assert (again.content, again.headers["content-type"]) == (
                first.content,
                first.headers["content-type"],
            )
            for name in ("engine", "model", "mode", "task"):
                assert again.headers[f"x-route-{name}"] == first.headers[f"x-route-{name}"]
            assert (again.headers["x-route-call"], again.headers["x-route-cost"]) == (hit.id, "0")
            assert (hit.outcome, hit.cost, hit.list_cost, hit.agent) == ("cached", 0, paid.cost, "b")
    assert len(cached.claude.calls + cached.openai.calls + cached.gemini.calls) == 8


def test_embeddings_and_a_stream_that_an_sdk_leaves_at_its_last_event_are_reused(cached, any_ledger):
    client = cached.serve().openai()
    for _ in range(2):
        client.embeddings.create(model="text-embedding-3-small", input="one")
        list(client.chat.completions.create(model="PNX", messages=ASKED, stream=True))
    assert [call.outcome for call in cached.calls()] == ["ok", "ok", "cached", "cached"]


def test_any_difference_in_the_request_is_a_miss(cached):
    proxy = cached.serve()
    proxy.messages()
    others = [
        proxy.messages("Hello!"),
        proxy.messages(temperature=0.5),
        proxy.messages(model="PNC"),
        proxy.messages(headers={"anthropic-beta": "interleaved-thinking-2025-05-14"}),
        proxy.messages(headers={"x-route-task": "coding"}),
        proxy.messages(headers={"cache-control": "no-cache"}),
    ]
    assert not any(map(is_hit, others))
    assert is_hit(proxy.messages())
    proxy.chat(headers={"cache-control": "no-store"})
    assert not is_hit(proxy.chat())


def test_a_hit_uses_no_quota_and_no_budget(cached):
    quotas = [{"requests": 2, "window": "1h"}]
    cached.configure(engines={"PNC": {"quotas": quotas}}, budgets={"calls": {"requests": 100}})
    proxy = cached.serve()
    proxy.chat(model="PNC")
    before = [budget["used"] for budget in proxy.status()["budgets"]]
    assert all(is_hit(proxy.chat(model="PNC")) for _ in range(3))
    assert [budget["used"] for budget in proxy.status()["budgets"]] == before
    assert proxy.chat("Another", model="PNC").status_code == 200
    assert proxy.chat("A third", model="PNC").status_code == 429
    assert is_hit(proxy.chat(model="PNC"))


def test_no_answer_crosses_between_keys_or_outlives_its_key(cached):
    ann, bob = (
        headers_of_new_key(cached, "ann"),
        headers_of_new_key(cached, "bob", most_requests=Rate(2, HOUR)),
    )
    proxy = cached.serve()
    assert [is_hit(proxy.chat(headers=key)) for key in (ann, bob, None) * 2] == [False] * 3 + [True] * 3
    assert proxy.chat(headers=bob).status_code == 429
    revoke(cached, "ann")
    assert proxy.chat(headers=ann).status_code == 401


@pytest.mark.parametrize("term", ["private", "local"])
def test_an_answer_from_an_engine_that_the_terms_forbid_is_not_reused(cached, term):
    proxy, research = cached.serve(), {"x-route-task": "research"}
    assert proxy.chat(headers=research).headers["x-route-engine"] == "PNG"
    again = proxy.chat(headers=research | {f"x-route-{term}": "true"})
    assert not is_hit(again) and again.headers["x-route-engine"] != "PNG"


def test_a_pause_stops_hits_but_a_spent_budget_does_not(cached):
    proxy = cached.serve()
    proxy.chat(model="PNC")
    cached.spend(1, session="s")
    assert proxy.chat(model="PNC", headers={"x-route-session": "s", "x-route-budget": "1"}).status_code == 402
    cached.spend(50)
    assert is_hit(proxy.chat(model="PNC"))


def test_it_applies_from_its_mode_and_a_lean_answer_is_not_reused_in_better_times(cached):
    proxy, design = (
        cached.configure(cache={"from_mode": "balanced"}).serve(),
        {"x-route-task": "architecture"},
    )

    def twice():
        replies = [proxy.chat(headers=design) for _ in range(2)]
        return [(reply.headers["x-route-engine"], is_hit(reply)) for reply in replies]

    assert twice() == [("PNC", False), ("PNC", False)]
    cached.spend(40)
    assert twice() == [("PNG", False), ("PNG", True)]
    cached.route("budget", "set", "70")
    assert not twice()[0][1]


@pytest.mark.parametrize(
    ("bad", "stream"),
    [
        (Reply("a b c d", break_after=2), True),
        (Reply("a b c d", error_after=2), True),
        (Reply(omit_usage=True), False),
        (Failure(400), False),
    ],
)
def test_a_broken_or_failed_answer_is_not_kept(cached, bad, stream):
    cached.openai.script(bad)
    proxy = cached.serve()
    assert [is_hit(proxy.chat(model="PNX", stream=stream)) for _ in range(3)] == [False, False, True]


def test_an_answer_cut_short_by_the_budget_is_not_kept(cached):
    proxy = cached.configure(budgets={"spend": {"usd": 2}}).serve()
    cached.claude.default = lambda request: Reply(tokens=Tokens(input=5, output=request.max_tokens))
    assert "x-route-max-tokens" in proxy.messages(model="PNC", max_tokens=60_000).headers
    assert not is_hit(proxy.messages(model="PNC", max_tokens=60_000))


def test_the_oldest_answers_give_way_and_none_outlives_its_lifetime(world, any_ledger):
    origin = Origin(at=0, option="PNC/x", mode="balanced", list_cost=dollars(1), reply_id=None)
    with world.books() as books, books.writing():
        answers = Answers(books.ledger.database)
        for name in "abcde":
            answers.put(name, origin, b"x" * 600, expires_at=100, room=3 * (600 + ROW_BYTES))
        answers.put("huge", origin, b"x" * 5000, expires_at=100, room=3000)
        assert [name for name in (*"abcde", "huge") if answers.get(name, now=99)] == ["c", "d", "e"]
        assert answers.get("e", now=100) is None
        assert answers.delete_expired(100)
        assert answers.get("e", now=0) is None


def test_when_it_is_off_no_request_is_even_fingerprinted(proxy, monkeypatch):
    monkeypatch.delattr(gateway, "fingerprint_of")
    assert [(reply.status_code, is_hit(reply)) for reply in (proxy.chat(), proxy.chat())] == [
        (200, False)
    ] * 2

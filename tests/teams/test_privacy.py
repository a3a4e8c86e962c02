"""A team key sees what is its own, and the totals of the budgets that it shares."""

import pytest

from tests.teams.team import new_key, small_world
from tests.world import eventually

pytestmark = pytest.mark.usefixtures("any_ledger")


@pytest.fixture
def keys(world, any_ledger):
    return new_key(world, "alice", "--budget", 20), new_key(world, "bob", "--budget", 20)


def test_a_sessions_label_tells_another_key_nothing_and_gives_it_no_hold(world, keys):
    world.configure(budgets={"each": {"usd": 5, "per": "session", "steer": False}})
    proxy, (alice, bob), session = world.serve(), keys, {"x-route-session": "shared"}
    world.spend(7.77, key="alice", session="shared", project="moonshot", output_tokens=4242)
    status = proxy.http.get("/v1/budget?key=alice", headers=bob | session | {"x-route-budget": "99"}).json()
    assert [budget["name"] for budget in status["budgets"] if budget["used"] == 7.77] == ["spend"]
    assert set(status["cost_7day"].values()) == {0}
    assert status["window_usage"]["pnc_output"] == 0
    assert "alice" not in str(status)
    assert proxy.messages(model="PNC", headers=bob | session).status_code == 200
    assert proxy.messages(model="PNC", headers=alice | session).status_code == 402

    refusal = proxy.messages(model="PNC", headers=bob | {"x-route-session": "next", "x-route-budget": "0"})
    assert refusal.status_code == 402
    assert proxy.messages(model="PNC", headers=alice | {"x-route-session": "next"}).status_code == 200


def test_a_key_sees_only_its_own_jobs(world, keys):
    proxy, (alice, bob) = world.serve(), keys
    job = proxy.http.post("/v1/jobs", json={"task": "moonshot", "model": "PNX"}, headers=alice).json()
    path = f"/v1/jobs/{job['id']}"

    def is_done():
        assert proxy.http.get(path, headers=alice).json()["status"] == "done"

    eventually(is_done)
    assert [proxy.http.request(verb, path, headers=bob).status_code for verb in ("GET", "DELETE")] == [
        404,
        404,
    ]
    listed = [proxy.http.get("/v1/jobs", headers=who).json()["data"] for who in (alice, bob, {})]
    assert list(map(len, listed)) == [1, 0, 1]
    assert [call.key for call in world.calls()] == ["alice"]


def test_a_cached_answer_is_given_only_to_the_key_that_paid_for_it(world, keys):
    proxy, (alice, bob) = small_world(world).configure(cache=True).serve(), keys
    replies = [proxy.messages(model="PNC", temperature=0, headers=who) for who in (alice, bob, alice)]
    assert [reply.headers.get("x-route-cache") == "hit" for reply in replies] == [False, False, True]
    world.route("keys", "revoke", "alice")
    assert proxy.messages(model="PNC", temperature=0, headers=alice).status_code == 401


def test_a_key_cannot_build_on_history_that_a_provider_keeps_for_another(world, keys):
    proxy, (alice, bob) = world.serve(), keys

    def ask(who, **fields):
        return proxy.http.post("/v1/responses", json={"model": "PNX", "input": "Hi", **fields}, headers=who)

    first = ask(alice).json()
    assert ask(bob, previous_response_id=first["id"]).status_code == 404
    assert ask(bob, conversation="conv_123").status_code == 404
    assert ask(bob, input=[{"type": "item_reference", "id": first["output"][0]["id"]}]).status_code == 404
    assert ask(bob, input=[{"id": first["output"][0]["id"]}]).status_code == 404
    own = ask(bob).json()["id"]
    borrowed = [{"type": "item_reference", "id": first["output"][0]["id"]}]
    assert ask(bob, previous_response_id=own, input=borrowed).status_code == 404
    assert ask(alice, previous_response_id=first["id"]).status_code == 200
    assert len(world.openai.calls) == 3


def test_the_dashboard_shows_a_key_only_its_own(world, keys):
    proxy, (_, bob) = world.serve(), keys
    world.spend(19, key="alice", session="moonshot", project="moonshot", agent="moonshot", wave="moonshot")
    world.spend(1, key="bob", session="chores", project="chores")

    def seen_by(who):
        views = (
            proxy.http.get(f"/dashboard/{view}", headers=who) for view in ("present", "spending", "advice")
        )
        return " ".join(view.raise_for_status().text for view in views)

    assert "moonshot" in seen_by({})
    shown = seen_by(bob)
    assert "chores" in shown
    assert "moonshot" not in shown
    assert "alice" not in shown
    assert proxy.http.get("/metrics", headers=bob).status_code == 403

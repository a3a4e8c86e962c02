from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from router.booking.keys import save_key, team_key
from router.clients.run_terms import RunTerms, key_with
from tests.teams.team import new_key, small_world
from tests.world import eventually

DESIGN = {"x-route-task": "architecture"}
SIXTY, NOON = {"requests": 60, "per": "1m"}, "2999-06-30T12:00:00.000000Z"


def test_a_secret_is_shown_once_and_never_stored(world):
    secret = world.route("keys", "create", "alice").stdout.split("\n\n")[1]
    assert world.serve().chat(model="PNX", headers={"authorization": f"Bearer {secret}"}).status_code == 200
    assert secret not in world.route("keys", "list").output + world.route("keys", "--json").output
    assert not any(secret.encode() in file.read_bytes() for file in world.home.rglob("*") if file.is_file())


def test_a_key_is_taken_in_every_header_and_never_goes_upstream(world, proxy):
    secret = world.json("keys", "create", "alice")["key"]
    for name in ("x-route-key", "x-api-key", "x-goog-api-key"):
        assert proxy.messages(model="PNC", headers={"authorization": "", name: secret}).status_code == 200
    in_a_run = key_with(secret, RunTerms(session="run"))
    assert proxy.messages(model="PNC", headers={"authorization": f"Bearer {in_a_run}"}).status_code == 200
    assert proxy.messages(headers={"authorization": f"Bearer {secret[:-1]}x"}).status_code == 401
    assert [(call.key, call.session) for call in world.calls()] == [("alice", None)] * 3 + [("alice", "run")]
    assert not any(secret in str(dict(request.headers)) for request in world.claude.requests)


def test_a_key_that_runs_low_moves_only_its_holder_to_free_engines(world, any_ledger):
    proxy = small_world(world, usd=50).serve()
    alice, bob = new_key(world, "alice", "--budget", 1), new_key(world, "bob", "--budget", 1)
    world.spend(0.95, key="alice")
    engines = [proxy.messages(headers=key | DESIGN).headers["x-route-engine"] for key in (alice, bob, {})]
    assert engines == ["FREE", "PNC", "PNC"]
    refusal = proxy.messages(model="PNC", headers=alice)
    assert refusal.status_code == 402
    assert "budget override AMOUNT --name own_key --key alice" in refusal.text
    world.route("budget", "override", 5, "--name", "own_key", "--key", "alice")
    assert proxy.messages(model="PNC", headers=alice).status_code == 200


def test_the_first_calls_of_a_key_cannot_pass_its_budget_together(world, any_ledger):
    proxy = small_world(world, usd=50).serve()
    alice = new_key(world, "alice", "--budget", 0.05) | {"x-route-confirm": "true"}
    with ThreadPoolExecutor(12) as pool:
        statuses = list(pool.map(lambda _: proxy.messages(model="PNC", headers=alice).status_code, range(12)))
    assert sorted(statuses) == [200] * 4 + [402] * 8
    assert world.json("keys")[0]["budget"]["used"] == 0.04


def test_embeddings_and_jobs_obey_a_keys_budget(world, proxy):
    alice = new_key(world, "alice", "--budget", 0)
    body = {"model": "text-embedding-3-small", "input": "hello"}
    assert proxy.http.post("/v1/embeddings", json=body, headers=alice).status_code == 402
    job = proxy.http.post("/v1/jobs", json={"task": "hello", "model": "PNC"}, headers=alice).json()
    assert job["status"] == "waiting"
    assert "own_key" in job["reason"]
    assert world.openai.calls == world.claude.calls == []


def test_a_rate_counts_free_calls_and_holds_across_proxies(world, any_ledger):
    proxies, alice = [world.serve(), world.serve()], new_key(world, "alice", "--rate", "3/h")
    replies = [proxies[turn % 2].chat(model="PNO", headers=alice) for turn in range(5)]
    assert [reply.status_code for reply in replies] == [200, 200, 200, 429, 429]
    assert 3000 < int(replies[-1].headers["retry-after"]) <= 3600
    assert proxies[0].chat(model="PNO").status_code == 200


def test_a_key_uses_only_its_engines(world, proxy):
    alice = new_key(world, "alice", "--engines", "pno")
    assert proxy.chat(headers=alice | DESIGN).headers["x-route-engine"] == "PNO"
    assert proxy.chat(model="PNC", headers=alice).status_code == 403
    assert "PNC" not in proxy.http.get("/v1/models", headers=alice).text


def test_headers_cannot_change_fixed_labels(world, proxy):
    alice = new_key(world, "alice", "--project", "web")
    proxy.chat(headers=alice | {"x-route-project": "other", "x-route-session": "mine"})
    assert [(call.key, call.project, call.session) for call in world.calls()] == [("alice", "web", "mine")]


def test_revoking_stops_new_calls_paused_requests_and_waiting_jobs(world, any_ledger):
    proxy = small_world(world, steer=False).serve()
    alice = new_key(world, "alice")
    world.spend(1)
    job = proxy.http.post("/v1/jobs", json={"task": "hello", "model": "PNC"}, headers=alice).json()
    with ThreadPoolExecutor() as pool:
        paused = pool.submit(proxy.messages, headers=alice | {"x-route-wait": "1m"})
        world.route("keys", "revoke", "ALICE")
        assert paused.result().status_code == 401
    assert "revoked" in proxy.messages(headers=alice).text

    def everything_is_shut():
        assert proxy.http.get("/v1/budget", headers=alice).status_code == 401
        assert proxy.http.get(f"/v1/jobs/{job['id']}").json()["status"] == "failed"

    eventually(everything_is_shut)
    assert world.claude.calls == []


def test_a_key_expires(world, proxy):
    alice = new_key(world, "alice", "--expires", "1h")
    assert proxy.chat(headers=alice).status_code == 200
    with world.books() as books, books.writing():
        save_key(books.ledger, replace(team_key(books.ledger, "alice"), expires_at=books.ledger.now))
    assert "expired" in proxy.chat(headers=alice).text
    world.route("keys", "change", "alice", "--expires", "never")
    assert proxy.chat(headers=alice).status_code == 200


def test_a_new_secret_ends_the_old_one_and_keeps_the_spend(world, proxy):
    old = new_key(world, "alice", "--budget", 5, "--window", "7d", "--rate", 60)
    world.spend(1, key="alice")
    world.route("budget", "set", 7, "--key", "alice")
    changed = world.json("keys", "change", "alice", "--new-secret", "--budget", 5, "--rate", "none")
    assert changed["budget"] == {"limit": 5, "used": 1, "percent": 20, "window": "7d"}
    assert changed["rate"] is None
    assert proxy.chat(headers=old).status_code == 401
    assert proxy.chat(headers={"authorization": f"Bearer {changed['key']}"}).status_code == 200


def test_a_leaked_secret_can_be_revoked_and_its_name_is_never_given_again(world):
    secret = world.json("keys", "create", "alice")["key"]
    assert world.json("keys", "revoke", secret)["state"] == "revoked"
    assert "taken" in world.route("keys", "create", "Alice", status=2).output
    assert "for good" in world.route("keys", "change", "alice", "--new-secret", status=2).output
    assert "alice" in world.route("keys", "revoke", "alise", status=2).output


def test_a_run_cannot_make_or_loosen_keys(world, monkeypatch):
    world.route("keys", "create", "alice", "--budget", 1)
    monkeypatch.setenv("ROUTER_EXEC", "1")
    world.route("keys", "create", "bob", status=1)
    world.route("keys", "change", "alice", "--budget", "none", status=1)
    assert [(key["name"], key["budget"]["limit"]) for key in world.json("keys")] == [("alice", 1)]


@pytest.mark.parametrize(
    ("option", "spellings", "field", "value"),
    [
        ("--rate", ["60", "60/m", "60 / Min", "60rpm", "60 requests per minute", "60/60s"], "rate", SIXTY),
        ("--engines", ["PNC,PNO", "pno, pnc", "PNC PNO", "pnc;pno;"], "engines", ["PNC", "PNO"]),
        ("--expires", ["2999-06-30T12:00Z", "30 June 2999 14:00 +0200"], "expires_at", NOON),
    ],
)
def test_a_term_may_be_spelt_in_the_usual_ways(world, option, spellings, field, value):
    for number, spelling in enumerate(spellings):
        assert world.json("keys", "create", number, option, spelling)[field] == value


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        (["--budget", "lots"], "--budget"),
        (["--window", "7d"], "--budget too"),
        (["--budget", "5", "--window", "fortnight"], "--window"),
        (["--budget", "5", "--window", "day", "--timezone", "Mars"], "time zone"),
        (["--rate", "0/m"], "60/m"),
        (["--rate", "5/month"], "60/m"),
        (["--engines", "PNQ"], "no engine"),
        (["--engines", ""], "at least one"),
        (["--expires", "2001-01-01"], "has passed"),
        (["--expires", "03/04/2999"], "clear"),
        (["--expires", "30"], "clear"),
        (["--expires", "9999-12-31"], "clear"),
    ],
)
def test_a_bad_term_is_explained_and_makes_no_key(world, options, hint):
    assert hint in world.route("keys", "create", "alice", *options, status=2).output
    assert world.json("keys") == []

"""Jobs wait for the engine that they deserve, and none is paid for twice."""

import json
import signal
import threading

import pytest

from router.booking.keys import Allowance
from router.errors import LedgerError
from router.jobs import claims, queue, runner
from router.store.jobs import Jobs
from tests.planning.team import headers_of_new_key, ledger_bytes, revoke
from tests.simulated import Failure, Reply
from tests.world import KEY, dollars, eventually

DESIGN = "complex architecture design"


@pytest.fixture(autouse=True)
def _brisk_runner(monkeypatch):
    for name in ("POLL_SECONDS", "RECHECK_SECONDS", "TEND_SECONDS"):
        monkeypatch.setattr(runner, name, 0.03)
    monkeypatch.setattr(runner, "LONGEST_REST", 0)


def defer(world, task=DESIGN, *options):
    return world.json(task, "--defer", "--type", "architecture", *options)["id"]


def post(proxy, task=DESIGN, headers=None, **fields):
    headers = {"x-route-task": "architecture", **(headers or {})}
    return proxy.http.post("/v1/jobs", json={"task": task, **fields}, headers=headers)


def reaches(world, job_id, status, reason=""):
    def check():
        job = world.json("jobs", "show", job_id)
        assert job["status"] == status and reason in (job["reason"] or ""), job
        return job

    return eventually(check)


def arrives(provider, calls=1):
    def check():
        assert len(provider.calls) == calls

    eventually(check)


def expire(world, job_id):
    with world.books() as books, books.writing():
        jobs = Jobs(books.ledger.database)
        job = jobs.get(job_id)
        job.expires_at = books.ledger.now
        jobs.save(job)


def test_a_job_waits_for_the_reset_and_then_runs_under_its_labels(world, any_ledger):
    world.spend(40)
    world.claude.default = Reply("Use\0 a queue.")
    proxy = world.serve()
    reply = post(proxy, headers={"x-route-session": "night", "x-route-project": "shop"}, max_tokens=77)
    job = reply.json()
    assert (reply.status_code, job["status"], job["engine"]) == (202, "waiting", "PNC")
    assert "free_first" in job["reason"]
    assert job["proxy_running"]

    world.route("budget", "reset")

    done = reaches(world, job["id"], "done")
    call = world.calls()[-1]
    assert (done["answer"], done["call"], dollars(done["cost_usd"])) == ("Use\0 a queue.", call.id, call.cost)
    assert (call.engine, call.session, call.project, call.mode) == ("PNC", "night", "shop", "quality_first")
    assert [request.max_tokens for request in world.claude.calls] == [77]
    assert not world.gemini.calls
    assert proxy.http.get("/v1/jobs").json()["data"][0]["opening"] == DESIGN


def test_defer_says_when_no_proxy_is_up_and_the_job_runs_once_one_is(world):
    assert "No proxy is running" in world.route(DESIGN, "--defer").stderr
    assert "No proxy is running" in world.route("jobs").stderr
    [job] = world.json("jobs")
    world.claude.default = Reply("An answer.")
    world.serve()
    reaches(world, job["id"], "done")
    assert world.route("jobs", "show", job["id"]).stdout == "An answer.\n"
    assert not world.route(DESIGN, "--defer").stderr


def test_a_blocked_job_holds_up_no_other(world):
    world.spend(40)
    blocked = [defer(world) for _ in range(runner.AT_ONCE + 1)]
    easy = world.json("survey the field", "--defer", "--type", "research")["id"]
    world.serve()
    assert reaches(world, easy, "done")["engine"] == "PNG"
    assert {world.json("jobs", "show", job)["status"] for job in blocked} == {"waiting"}


def test_a_budget_that_tightens_after_the_claim_never_sends_a_job_to_a_lesser_engine(world, monkeypatch):
    send, first = runner.Runner._send, iter([True])

    async def send_late(self, claimed):
        if next(first, False):
            world.spend(48)
        return await send(self, claimed)

    monkeypatch.setattr(runner.Runner, "_send", send_late)
    job = defer(world)
    world.serve()
    reaches(world, job, "waiting", "free")
    assert len(world.calls()) == 1
    world.route("budget", "reset")
    assert reaches(world, job, "done")["engine"] == "PNC"


def test_a_node_without_the_engines_key_leaves_the_job_for_another(world, monkeypatch):
    job = defer(world)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    world.serve()
    reaches(world, job, "waiting", "not ready")
    monkeypatch.setenv("ANTHROPIC_API_KEY", world.claude.key)
    world.serve()
    assert reaches(world, job, "done")["engine"] == "PNC"


def test_many_proxies_run_each_job_once(world, any_ledger):
    world.spend(40)
    proxies = [world.serve() for _ in range(3)]
    jobs = [post(proxies[n % 3], f"{DESIGN} {n}").json()["id"] for n in range(30)]
    world.route("budget", "reset")
    for job in jobs:
        reaches(world, job, "done")
    assert sorted(call.text for call in world.claude.calls) == sorted(f"{DESIGN} {n}" for n in range(30))


def test_a_job_whose_proxy_is_killed_is_not_sent_again(world):
    world.openai.script(Reply(gate=threading.Event()))
    job, doomed = defer(world, DESIGN, "--model", "PNX"), world.spawn()
    arrives(world.openai)
    doomed.process.kill()
    doomed.process.wait()
    world.serve()
    reaches(world, job, "failed", "not sent again")
    reaches(world, defer(world, DESIGN, "--model", "PNX"), "done")
    assert len(world.openai.calls) == 2


def test_a_frozen_proxys_job_goes_to_no_other_and_is_done_when_it_thaws(world):
    gate = threading.Event()
    world.openai.script(Reply("Late.", gate=gate))
    job, frozen = defer(world, DESIGN, "--model", "PNX"), world.spawn()
    arrives(world.openai)
    # With the lock held here, it cannot be frozen inside a transaction.
    with world.books() as books, books.writing():
        frozen.process.send_signal(signal.SIGSTOP)
        books.ledger.database.execute("UPDATE job_runners SET expires_at = 0")
    world.serve()
    reaches(world, job, "failed")
    gate.set()
    frozen.process.send_signal(signal.SIGCONT)
    assert reaches(world, job, "done")["answer"] == "Late."
    assert len(world.openai.calls) == 1


def test_a_stopping_proxy_finishes_its_job(world):
    gate = threading.Event()
    world.openai.script(Reply(gate=gate))
    job, proxy = defer(world, DESIGN, "--model", "PNX"), world.spawn()
    arrives(world.openai)
    proxy.process.terminate()
    gate.set()
    proxy.process.wait()
    assert world.json("jobs", "show", job)["status"] == "done"
    assert not world.json(DESIGN, "--defer")["proxy_running"]


def test_an_answer_that_comes_during_an_outage_is_stored_afterwards(world, postgres_ledger, postgres):
    gate = threading.Event()
    world.claude.script(Reply("Kept.", gate=gate))
    job = defer(world)
    world.serve()
    arrives(world.claude)
    postgres.stop()
    try:
        gate.set()
        eventually(lambda: _assert(world.claude.billed))
    finally:
        postgres.start()
    done = reaches(world, job, "done")
    assert (done["answer"], [call.id for call in world.calls()]) == ("Kept.", [done["call"]])


def _assert(truth):
    assert truth


def test_a_claim_whose_commit_was_not_confirmed_is_put_back_and_runs_once(world, monkeypatch):
    first = iter([True])

    def claim_unheard(*arguments):
        claimed = claims.claim(*arguments)
        if next(first, False):
            raise LedgerError("The connection was lost.")
        return claimed

    monkeypatch.setattr(runner, "claim", claim_unheard)
    job = defer(world)
    world.serve()
    reaches(world, job, "done")
    assert len(world.claude.calls) == 1


def test_a_failure_that_cost_nothing_is_tried_again_on_the_same_engine(world, monkeypatch):
    monkeypatch.setattr(claims, "FIRST_RETRY", 0)
    world.claude.script(Failure.rate_limited(retry_after=0.01), Failure.rate_limited(retry_after=0.01))
    job = defer(world)
    world.serve()
    reaches(world, job, "done")
    assert [(call.engine, call.outcome) for call in world.calls()] == [("PNC", "error"), ("PNC", "ok")]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [(Reply(gate=threading.Event()), "not sent again"), (Failure(400, "No such thing."), "No such thing")],
)
def test_a_job_fails_if_it_may_have_been_charged_or_can_never_work(world, reply, reason):
    world.configure(engines={"PNC": {"timeout": "1s"}})
    world.claude.default = reply
    job = defer(world)
    world.serve()
    reaches(world, job, "failed", reason)
    assert len(world.claude.calls) == len(world.calls()) == 1


def test_a_key_sees_and_cancels_only_its_own_jobs(world, any_ledger):
    world.spend(40)
    ann, bob = headers_of_new_key(world, "ann"), headers_of_new_key(world, "bob")
    proxy = world.serve()
    anns, owners = post(proxy, headers=ann).json()["id"], post(proxy).json()["id"]

    def seen(headers=None, **query):
        return [job["id"] for job in proxy.http.get("/v1/jobs", headers=headers, params=query).json()["data"]]

    assert (seen(ann), seen(bob), seen(), seen(limit=1), seen(after=owners)) == (
        [anns],
        [],
        [owners, anns],
        [owners],
        [anns],
    )
    for method in ("GET", "DELETE"):
        assert proxy.http.request(method, f"/v1/jobs/{anns}", headers=bob).status_code == 404
        assert proxy.http.request(method, f"/v1/jobs/{owners}", headers=ann).status_code == 404
    assert proxy.http.get(f"/v1/jobs/{anns}", headers=ann).json()["task"] == DESIGN
    assert proxy.http.post(f"/v1/jobs/{anns}/cancel", headers=ann).json()["status"] == "cancelled"


def test_a_job_obeys_its_keys_engines_budget_and_revocation(world):
    limited = headers_of_new_key(world, "limited", engines=frozenset({"PNX"}))
    poor = headers_of_new_key(world, "poor", allowance=Allowance(dollars(0.0001)))
    proxy = world.serve()
    assert reaches(world, post(proxy, headers=limited).json()["id"], "done")["engine"] == "PNX"
    job = post(proxy, headers=poor).json()
    assert "could cost more" in job["reason"]
    revoke(world, "poor")
    reaches(world, job["id"], "failed", "revoked")
    assert [call.key for call in world.calls()] == ["limited"]


def test_a_jobs_text_is_private_and_leaves_the_files_when_cancelled_or_old(world):
    world.claude.default = Reply("secret-answer")
    old = defer(world, "secret-old task")
    world.serve()
    reaches(world, old, "done")
    world.route("jobs", "cancel", old, status=1)
    world.spend(40)
    cancelled, stale = defer(world, "secret-cancelled task"), defer(world)
    assert {path.stat().st_mode & 0o077 for path in world.home.glob("ledger*")} == {0}
    assert b"secret-" in ledger_bytes(world)
    assert "secret-" not in world.route("export").output

    world.route("jobs", "cancel", cancelled)
    expire(world, old)
    expire(world, stale)

    reaches(world, stale, "failed", "given up")
    assert "deleted 7d after" in world.route("jobs", "show", old, status=2).stderr
    eventually(lambda: _assert(b"secret-" not in ledger_bytes(world)))


def test_bad_jobs_are_refused_at_once(world, proxy, monkeypatch):
    monkeypatch.setattr(queue, "MOST_WAITING", 1)
    world.spend(40)
    assert post(proxy, " ").status_code == 400
    assert post(proxy, model="nonesuch").status_code == 400
    assert post(proxy, stream=True).status_code == 400
    assert post(proxy, "word " * 100_000, model="PNO").status_code == 400
    assert post(proxy, "x" * (queue.MOST_TASK_BYTES + 1)).status_code == 413
    assert proxy.http.get("/v1/jobs?limit=0").status_code == 400
    assert proxy.http.get("/v1/jobs/%00").status_code == 404
    assert [post(proxy).status_code, post(proxy).status_code] == [202, 429]


def test_the_commands_use_the_proxy_at_router_url(world, proxy, tmp_path):
    world.spend(40)
    there = {"ROUTER_URL": proxy.url, "ROUTER_API_KEY": KEY, "ROUTER_HOME": str(tmp_path / "elsewhere")}
    queued = world.route("\x1b[2Jplan \u00e9", "--defer", "--type", "architecture", "--json", env=there)
    job = json.loads(queued.stdout)["id"]
    listing = world.route("jobs", env=there, color=True).stdout
    assert job in listing and "\x1b[2J" not in listing
    world.route("jobs", "cancel", job, env=there)
    assert world.json("jobs", "show", job)["status"] == "cancelled"
    assert not (tmp_path / "elsewhere").exists()

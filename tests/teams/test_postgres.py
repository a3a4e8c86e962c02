import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import psycopg
import pytest

from router.config.settings import load_settings
from router.desk import clerk
from router.errors import LedgerError
from router.store import postgres as driver
from router.store.ledger import open_ledger
from router.store.migrations import FORMAT
from router.store.pipeline import Pipeline
from tests.teams.team import billed, gate, new_key, open_holds, small_world, until_one_is_held
from tests.world import dollars, eventually

pytestmark = pytest.mark.usefixtures("postgres_ledger")


def test_nodes_that_start_together_migrate_once(world):
    together = threading.Barrier(6)

    def start(_):
        together.wait()
        world.spend(1)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(start, range(6)))
    assert len(world.calls()) == 6


def test_a_ledger_from_a_newer_version_is_left_alone(world):
    with world.books() as books, books.writing():
        books.ledger.database.write("INSERT INTO ledger_format VALUES (?)", (FORMAT + 1,))
    assert "upgrade" in world.route("status", status=1).output


def test_the_password_may_come_from_the_environment(world, postgres, postgres_ledger, monkeypatch):
    postgres.execute("CREATE ROLE guarded LOGIN PASSWORD 'hunter2' IN ROLE router")
    world.configure(ledger=postgres_ledger.replace("router@", "guarded:wrong-hunter@"))
    complaint = world.route("status", status=1).output
    assert "PGPASSWORD" in complaint
    assert "hunter" not in complaint
    world.configure(ledger=postgres_ledger.replace("router@", "guarded@"))
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    assert world.json("ledger")["calls"] == 0


@pytest.mark.parametrize(
    "address",
    [
        "router:hunter2@{place}/missing",
        "router@{place}/missing?password=hunter2",
        "router:hunter%zz@{place}/db",
        "router:my@hunter2@{place}/db",
        "router:hunter/2@{place}/db",
        "router:hunter?2@{place}/db",
        "router:hunter2@{place}/db?colour=red",
        "router:hunter2@{place}/db?connect_timeout=soon",
        "router:hunter2@[{place}/db",
    ],
)
def test_no_complaint_shows_the_password(world, postgres, address):
    world.configure(ledger="postgresql://" + address.format(place=f"127.0.0.1:{postgres.port}"))
    with pytest.raises(Exception, match="ledger") as raised, world.books() as books, books.reading():
        pass
    assert raised.value.exit_status
    assert "hunter" not in str(raised.value)


def test_the_missing_extra_is_named(world, monkeypatch):
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "psycopg", None)
        without.delitem(sys.modules, "router.store.postgres")
        assert ".[postgres]" in world.route("status", status=2).output


def test_values_come_back_as_they_went_in(world):
    values = "it's ? $1 \N{SNOWMAN}", -(2**62), 7, 0.1, None, b"\0\xff?"
    with world.books() as books, books.reading():
        database = books.ledger.database
        assert database.execute("SELECT ?, ?, ?, ?, ?, ?, '?'", values).fetchone() == (*values, "?")
        assert books.ledger.calls.with_reply("nul\0inside") is None
        assert len(list(database.stream("SELECT generate_series(1, ?)", (2500,)))) == 2500


def test_a_call_takes_four_round_trips(world, monkeypatch):
    monkeypatch.setenv("ROUTER_JOBS", "off")
    monkeypatch.setattr("router.desk.TEND_SECONDS", 3600)
    proxy, trips, exchange = small_world(world).serve(), [], Pipeline.exchange
    proxy.messages(model="PNC")
    world.spend(0.01)
    monkeypatch.setattr(Pipeline, "exchange", lambda *given: trips.append(given) or exchange(*given))
    assert proxy.messages(model="PNC").status_code == 200
    assert len(trips) == 4


def test_a_writer_that_falls_silent_loses_the_lock(world):
    with world.books() as frozen, pytest.raises(LedgerError), frozen.writing():
        frozen.ledger.state.put("mode", 3)
        world.spend(1)
    assert world.json("status")["recommended_routing"] == "quality_first"


def test_a_writer_that_the_server_does_not_time_out_is_evicted(world, postgres_ledger, monkeypatch):
    world.spend(1)
    monkeypatch.setattr(driver, "PATIENT_SECONDS", 0.5)

    def can_write():
        try:
            world.spend(1)
        except LedgerError as error:
            raise AssertionError from error

    with closing(psycopg.connect(postgres_ledger)) as stuck:
        stuck.execute(f"SELECT pg_advisory_xact_lock({driver.LOCK})")
        eventually(can_write)
    assert len(world.calls()) == 2


def test_a_frozen_server_is_an_outage_and_not_a_hang(world, monkeypatch):
    monkeypatch.setattr(driver, "PATIENT_SECONDS", 0.2)
    with closing(open_ledger(load_settings())) as ledger:
        with pytest.raises(LedgerError, match="no answer"), ledger.transaction(write=True):
            backend = psutil.Process(ledger.database.execute("SELECT pg_backend_pid()").fetchone()[0])
            backend.send_signal(signal.SIGSTOP)
            world.cleanups.callback(backend.send_signal, signal.SIGCONT)
        with ledger.transaction(write=False):
            assert ledger.calls.get("any") is None


def test_in_an_outage_free_engines_serve_and_all_is_booked_afterwards(world, postgres, monkeypatch):
    proxy = small_world(world).serve()
    alice, stranger, revoked = (new_key(world, name) for name in ("alice", "stranger", "revoked"))
    world.route("keys", "revoke", "revoked")
    assert [proxy.messages(model="FREE", headers=key).status_code for key in (alice, revoked)] == [200, 401]
    announced, answer = [], gate(world)
    proxy.gateway.desk.on_booked.append(announced.append)
    monkeypatch.setattr("router.server.visits.KEY_TRUSTED_SECONDS", 0)

    def has_reached_the_provider():
        assert world.claude.calls

    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(proxy.messages, model="PNC")
        eventually(has_reached_the_provider)
        postgres.stop()
        answer.set()
        assert in_flight.result().status_code == 200
    refusal = proxy.messages(model="PNC")
    assert (refusal.status_code, refusal.headers["retry-after"]) == (503, "2")
    assert proxy.http.get("/v1/budget").status_code == 503
    assert proxy.messages(headers={"x-route-task": "architecture"}).headers["x-route-engine"] == "FREE"
    statuses = [proxy.messages(headers=key).status_code for key in (alice, stranger, revoked)]
    assert statuses == [200, 503, 401]
    monkeypatch.setattr(clerk, "MEMORY_TRUSTED_SECONDS", 0)
    assert proxy.messages(model="FREE").status_code == 503
    postgres.start()

    def all_is_booked():
        assert sorted(call.engine for call in announced) == ["FREE", "FREE", "PNC"]

    eventually(all_is_booked)
    assert len(world.calls()) == 4
    assert sum(call.cost for call in world.calls()) == billed(world.claude) == dollars(0.01)
    assert proxy.messages(model="PNC").status_code == 200


def test_a_paused_budget_stays_paused_in_an_outage(world, postgres):
    proxy = small_world(world, steer=False).serve()
    world.spend(1)
    assert proxy.messages(model="FREE").status_code == 402
    postgres.stop()
    assert proxy.messages(model="FREE").status_code == 402


def test_leases_that_ran_out_while_the_database_was_down_get_time_to_be_renewed(world, postgres):
    proxy, answer = small_world(world).serve(), gate(world)

    with ThreadPoolExecutor() as pool:
        pool.submit(proxy.messages, model="PNC")
        try:
            until_one_is_held(world)
            postgres.stop("fast")
            postgres.start()
            with world.books() as books, books.writing():
                books.ledger.database.write("UPDATE holds SET expires_at = 0")
                books.book_lost()
            assert world.calls() == []
        finally:
            answer.set()


@pytest.mark.parametrize("cut_off", ["INSERT INTO holds", "INSERT INTO calls"])
def test_a_commit_whose_answer_was_lost_counts_once(world, monkeypatch, cut_off):
    proxy, exchange, cuts = small_world(world).serve(), Pipeline.exchange, [cut_off]

    def cut(pipeline, statements, seconds):
        result = exchange(pipeline, statements, seconds)
        if cuts and any(statement.sql.startswith(cut_off) for statement in statements):
            raise psycopg.OperationalError(cuts.pop())
        return result

    monkeypatch.setattr(Pipeline, "exchange", cut)
    proxy.messages(model="PNC")
    assert not cuts
    assert proxy.messages(model="PNC").status_code == 200
    assert open_holds(world) == 0
    assert len(world.calls()) == len(world.claude.calls)
    assert dollars(proxy.status()["budgets"][0]["used"]) == billed(world.claude)

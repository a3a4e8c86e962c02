import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from router.store import transfer
from tests.teams.team import gate, new_key, small_world, until_one_is_held


@pytest.fixture
def database(world, postgres):
    return world.cleanups.enter_context(postgres.new_database())


def fill(world):
    """Gives a key's headers."""
    world.spend(30, ago=1000)
    world.route("budget", "reset")
    world.route("budget", "set", 20)
    world.spend(2, key="alice", session="caf\N{LATIN SMALL LETTER E WITH ACUTE}", estimated=True)
    world.route("--defer", "Design a system")
    return new_key(world, "alice", "--budget", 5)


def contents(world):
    spend = world.json("status")["budgets"][0]
    jobs = [job["id"] for job in world.json("jobs")]
    return world.calls(), (spend["limit"], spend["used"]), world.json("keys"), jobs


def test_one_step_carries_everything_to_postgresql(world, database):
    alice, before = fill(world), contents(world)
    world.configure(ledger=database)
    for looking in ("ledger", "report", "keys"):
        assert "ledger move" in world.route(looking).stderr
    assert world.json("ledger", "move")["rows"]["calls"] == 2
    assert contents(world) == before
    assert before[1] == (20, 2)
    assert world.route("ledger").stderr == ""
    assert world.serve().http.get("/v1/budget", headers=alice).status_code == 200
    assert "was moved" in world.route("ledger", "move", status=1).output


def test_a_proxy_left_on_the_old_ledger_spends_no_more(world, database):
    proxy, answer = small_world(world).serve(), gate(world)

    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(proxy.messages, model="PNC")
            until_one_is_held(world)
            world.configure(ledger=database)
            assert "in flight" in world.route("ledger", "move", status=1).output
        finally:
            answer.set()
    world.route("ledger", "move")
    refusal = proxy.messages(model="PNC")
    assert refusal.status_code == 503
    assert f"moved to {database}" in refusal.text


def test_a_move_that_fails_changes_neither_ledger(world, database, monkeypatch):
    fill(world)
    before = contents(world)
    world.configure(ledger=database)
    monkeypatch.setattr(transfer, "drop_derived", lambda ledger: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        world.route("ledger", "move")
    assert world.calls() == []
    assert contents(world.configure(ledger=None)) == before


def test_a_ledger_in_use_takes_more_only_when_told_and_keeps_its_limits(world, database):
    fill(world)
    world.route("budget", "unlimited", "--yes")
    world.configure(ledger=database).spend(1)
    assert "--merge" in world.route("ledger", "move", status=2).output
    world.route("ledger", "move", "--merge")
    calls, spend, keys, _ = contents(world)
    assert (len(calls), spend, keys[0]["budget"]["used"]) == (3, (50, 33), 2)


def test_two_keys_of_one_name_are_not_merged(world, database):
    new_key(world, "alice")
    new_key(world.configure(ledger=database), "Alice")
    assert "cannot be merged" in world.route("ledger", "move", "--merge", status=2).output


def test_a_backup_restores_everything(world, any_ledger, tmp_path, monkeypatch):
    fill(world)
    before, file = contents(world), tmp_path / "backup #1?.db"
    world.route("ledger", "backup", file)
    assert file.stat().st_mode & 0o077 == 0
    assert "exists" in world.route("ledger", "backup", file, status=2).output
    monkeypatch.setenv("ROUTER_HOME", str(tmp_path / "new-machine"))
    world.route("ledger", "move", file)
    assert contents(world) == before


def test_a_file_that_is_no_ledger_is_refused_and_left_alone(world, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE recipes (name)")
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("id,cost\n" * 99)
    for file in (tmp_path / name for name in ("other.db", "empty", "text")):
        before = file.read_bytes()
        assert "no ledger" in world.route("ledger", "move", file, status=2).output
        assert file.read_bytes() == before
    assert "ledger: postgresql" in world.route("ledger", "move", status=2).output
    assert "cannot be written" in world.route("ledger", "backup", tmp_path / "no" / "b", status=1).output


def test_check_finds_totals_that_the_rows_do_not_bear_out_and_repairs_them(world, any_ledger, proxy):
    world.spend(3)
    assert world.json("ledger", "check")["wrong"] == []
    with world.books() as books, books.writing():
        books.ledger.database.write("UPDATE calls SET cost = cost + cost")
    assert proxy.status()["budgets"][0]["used"] == 3
    failed = world.route("ledger", "check", "--json", status=1)
    assert "--repair" in failed.stderr
    assert json.loads(failed.stdout)["wrong"]
    world.route("ledger", "check", "--repair")
    assert proxy.status()["budgets"][0]["used"] == 6

import json
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from router import Router
from router.budget.windows import iso, to_micros
from router.types import DAY, DOLLAR, HOUR
from tests.reports.ledgers import add, call, now

pytestmark = pytest.mark.usefixtures("small_blocks")
HEADING = "timestamp,engine,input_tokens,output_tokens\n"
AFTERNOON = to_micros(datetime(2025, 3, 14, 15, 30, tzinfo=UTC))


@pytest.fixture
def load(world, tmp_path):
    world.configure(prices={"claude-sonnet-5-6": {"input": 3, "output": 15}})

    def run(content, *options, status=0):
        file = tmp_path / "engine-usage.jsonl"
        if isinstance(content, list):
            content = "".join(f"{json.dumps(row)}\n" for row in content)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        result = world.route("import", file, "--json", *options, status=status)
        return result.stderr if status else json.loads(result.stdout)

    return run


def row(at=AFTERNOON, **fields):
    return {"timestamp": iso(at), "engine": "PNC", "input_tokens": 10**6, "output_tokens": 0, **fields}


def test_a_log_is_priced_and_labelled(world, load):
    load([row(engine="pnc", output_tokens=1000, task_type="coding", session_id="s1"), row(engine="PNO")])
    local, paid = sorted(world.calls(), key=lambda each: each.cost)
    assert (paid.engine, paid.cost, paid.task_type, paid.session) == ("PNC", 3_015_000_000, "coding", "s1")
    assert (local.billing, local.cost, local.outcome) == ("free", 0, "imported")


def test_rows_that_are_alike_are_separate_calls_yet_none_is_added_twice(world, any_ledger, load):
    assert load([row()] * 3)["imported"] == 3
    world.configure(prices={"claude-sonnet-5-6": {"input": 1, "output": 1}})
    assert load([row()] * 3)["imported"] == 0
    grown = load([*[row()] * 4, row(AFTERNOON + 1)])
    assert (grown["imported"], grown["skipped"]) == (2, 3)
    assert sum(each.cost for each in world.calls()) == 11 * DOLLAR


def test_two_logs_that_number_their_rows_do_not_hide_each_other(load):
    assert load([row(id=1)])["imported"] == load([row(AFTERNOON + 1, id=1)])["imported"] == 1


def test_an_id_that_the_ledger_has_for_another_call_is_refused_and_not_skipped(world, any_ledger, load):
    load([row(id="req-1")])
    other = [row(id="req-0"), row(AFTERNOON + HOUR, id="req-1", input_tokens=5)]
    assert "another call with the id 'req-1'" in load(other, status=2)
    assert len(world.calls()) == 1


def test_a_logs_words_are_known_in_any_case_and_without_their_spaces(world, load):
    load([row(engine=" pnc", model="Claude-Sonnet-5-6 ", task_type="Coding", session_id=" S1 ")])
    [each] = world.calls()
    assert (each.model, each.task_type, each.session) == ("anthropic/claude-sonnet-5-6", "coding", "S1")


def test_a_folder_of_logs_is_not_passed_over_as_empty(world, load, tmp_path):
    load([row()])
    assert "name its file" in world.route("import", tmp_path, status=2).stderr


def test_history_raises_no_alert_then_or_at_the_next_call(world, load):
    world.configure(budgets={"each": {"usd": 4, "per": "session"}})
    world.route("record", "PNC", 0, 0)
    recent = [row(now() - HOUR - n, input_tokens=100_000, session_id=f"s{n % 12}") for n in range(140)]
    load([*recent, row(now() - 8 * DAY)])
    assert world.json("status")["budgets"][0]["used"] == 42
    world.route("record", "PNC", 1, 1, "--session", "s1")
    with world.books() as books, books.reading():
        assert books.ledger.events.latest(9, alerts=True) == []
    world.route("record", "PNC", "3m", 0)
    with world.books() as books, books.reading():
        assert "critical" in [alert.level for alert in books.ledger.events.latest(9, alerts=True)]


def test_a_running_proxy_obeys_an_import_at_once(world, load):
    proxy = world.serve()
    assert proxy.chat(model="PNC").status_code == 200
    load([row(now() - HOUR)] * 17)
    assert proxy.chat(model="PNC").status_code == 402


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (row(input_tokens=-1), "input_tokens"),
        (row(input_tokens=1.5), "whole number"),
        (row(input_tokens=True), "input_tokens"),
        (row(engine="PNZ"), "no engine 'PNZ'"),
        (row(model="nonesuch"), "has no price"),
        (row(timestamp="2999-01-01"), "future"),
        (row(timestamp="01/02/2025"), "--dates"),
        (row(timestamp="March 2025"), "not a date"),
        (row(timestamp="2025-03-14 10:00 PST"), "not a date"),
        (row(timestamp=None), "no timestamp"),
        (row(cached_tokens=5), "cached_tokens"),
        (row(cost_usd="NaN"), "not an amount"),
        (row(cost_usd=-1), "from $0"),
        (row(seconds=1e12 * 9.9), "seconds"),
        (row(session_id=["a"]), "give text"),
        (row(AFTERNOON + 1, id="call_a"), "line 1 has the same id"),
        (row(id="call_a", output_tokens=7), "line 1 has the same id"),
        (row(input_tokens=None), "no input_tokens"),
        ([1], "JSON object"),
    ],
)
def test_a_bad_row_is_named_by_line_and_nothing_is_imported(world, load, bad, cause):
    error = load([row(id="call_a"), *[row()] * 60, bad], status=2)
    assert "line 62" in error
    assert cause in error
    assert world.calls() == []


@pytest.mark.parametrize(
    "content",
    [
        f'{HEADING}2025-03-14T15:30:00Z,PNC,"1,200",30\n',
        f"Usage, March\n\n{HEADING}\n2025-03-14 21:00, pnc ,1200.0,30,,\n,,,\n".replace("\n", "\r\n"),
        "sep=;\nTime;Engine;Input Tokens;Output Tokens\n14.03.2025 21:00:00;PNC;1.200;30",
        "Date\tTime\tENGINE\tin\tout\n3/14/2025\t9:00 PM\tPNC\t1200\t30\n".encode("utf-16"),
        f"{HEADING}Fri Mar 14 2025 17:30:00 GMT+0200 (Eastern European Time),PNC,1200,30",
        f"{HEADING}2025-03-14 10:30 UTC-5,PNC,1200,30",
        f"{HEADING}45730.875,PNC,1.2E+03,30\r",
        '{"ts": 1741966200000, "engine": "PNC", "usage": {"prompt_tokens": 1200, "completion_tokens": "30"}}',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_call(world, load, set_zone, content):
    set_zone("Asia/Kolkata")
    load(content)
    assert [(each.at, each.input_tokens, each.output_tokens) for each in world.calls()] == [
        (AFTERNOON, 1200, 30)
    ]


def test_options_settle_the_order_of_a_date_and_its_zone(world, load):
    load(f"{HEADING}01/02/2025 01:00,PNC,1,1\n", "--dates", "dmy", "--timezone", "Europe/Berlin")
    assert iso(world.calls()[0].at) == "2025-02-01T00:00:00.000000Z"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{HEADING}2025-03-14,PNC,1,200,30\n", "line 2: it has 5 cells"),
        (f"{HEADING}2025-03-14,PNC,12", "line 2: it has 3 cells"),
        (f'{HEADING}2025-03-14,"PNC,1,2\n', "quotation marks"),
        (f"{HEADING}2025-03-14,PNÇ,1,2\n".encode("cp1252"), "line 2: this is not UTF-8"),
        (json.dumps([row()], indent=2), "jq -c"),
        ("just,some\nother,file\n", "neither JSON Lines nor CSV"),
        ('{"engine": "' + "x" * 2**20, "limit of 1 MB"),
    ],
    ids=lambda value: repr(value[-12:]),
)
def test_a_damaged_file_is_refused(load, content, cause):
    assert cause in load(content, status=2)


def test_transcripts_cost_a_subscription_nothing_and_skip_what_the_proxy_booked(world, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    folder = tmp_path / "projects" / "-home-me-shop"
    folder.mkdir(parents=True)
    usage = {"input_tokens": 1000, "output_tokens": 100}
    lines = [
        {
            "type": "assistant",
            "sessionId": "s1",
            "timestamp": iso(AFTERNOON),
            "message": {"id": reply, "role": "assistant", "model": "claude-sonnet-5-6", "usage": usage},
        }
        for reply in ("msg_proxied", "msg_direct", "msg_direct")
    ]
    (folder / "s1.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    add(world, [call(1, AFTERNOON, reply_id="msg_proxied")])
    result = world.json("import", folder.parent)
    assert (result["imported"], result["skipped"], result["cost_usd"]) == (1, 1, 0)
    assert result["list_cost_usd"] > 0
    assert world.json("import", folder / "s1.jsonl")["skipped"] == 2


def test_a_long_import_shows_its_progress(world, monkeypatch):
    monkeypatch.setattr("router.cli.import_.PROGRESS_SECONDS", 0)
    result = world.route("import", "-", input=f"{json.dumps(row())}\n" * 100)
    assert "50 of 100 calls (50%)" in result.stderr
    assert "Imported 100 calls" in result.stdout


STOPPED_IMPORT = """
import os, sys
from router.cli import import_, route
from router.reports import importing

def stop(self, doing, total, done):
    if (doing, done) == (sys.argv[1], 100):
        os.kill(os.getpid(), int(sys.argv[2]))

importing.BATCH, import_._Progress.part = 50, stop
route(["import", "-"])
"""
LOG = [row(AFTERNOON + n, input_tokens=1000) for n in range(200)]


def stop_import(stage, number):
    """Sends it the signal when it is half way through that stage, and gives its exit status."""
    log = "".join(f"{json.dumps(each)}\n" for each in LOG).encode()
    command = [sys.executable, "-c", STOPPED_IMPORT, stage, str(int(number))]
    return subprocess.run(command, input=log, capture_output=True).returncode


def waiting_batches(world):
    with world.books() as books, books.reading():
        return books.ledger.database.execute("SELECT COUNT(*) FROM import_batches").fetchone()[0]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_import_that_is_stopped_before_it_books_adds_nothing(world, number):
    assert stop_import("Storing", number) != 0
    assert world.route("export").stdout == ""
    assert waiting_batches(world) == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_import_that_has_begun_to_book_finishes_first(world, number):
    assert stop_import("Booking", number) == 0
    assert len(world.calls()) == 200


def test_the_next_report_finishes_an_import_that_was_killed(world, any_ledger, load):
    assert stop_import("Booking", signal.SIGKILL) != 0
    assert len(world.calls()) == 100
    total = world.json("report", "--since", "2025-01")["total"]
    assert (total["calls"], total["cost_usd"], waiting_batches(world)) == (200, 0.6, 0)
    assert load(LOG)["skipped"] == 200


def test_the_python_api_finishes_one_too(world):
    stop_import("Booking", signal.SIGKILL)
    with Router() as router:
        assert router.usage(10_000).total.calls == 200


def test_another_machines_import_is_left_alone_until_it_falls_silent(world):
    def change(sql):
        with world.books() as books, books.writing():
            books.ledger.database.write(sql)

    stop_import("Booking", signal.SIGKILL)
    change(f"UPDATE imports SET owner = 'elsewhere/1', seen_at = {now() + HOUR}")
    assert world.route("export").stdout.count("\n") == 100
    change(f"UPDATE imports SET seen_at = {now() - HOUR}")
    assert world.route("export").stdout.count("\n") == 200

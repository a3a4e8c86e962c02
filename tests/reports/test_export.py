import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from router.reports.cells import guarded, unguarded
from router.types import DAY, DOLLAR
from tests.reports.ledgers import add, call, now, scattered

AWKWARD = (
    *("=1+1", "+cmd", "-2", "@SUM(A1)", "\t=1", "'quoted", "007", "1e5", "1-2", "MAR1", "TRUE", "12", "5%"),
    *("12345678901234567890", " padded ", 'a "b", c; d', "two\nlines", "größe 東京", "#N/A", "null"),
)


def awkward_calls():
    at = now() - DAY
    labelled = [
        call(f"x{n}", at + n, session=text, wave=text, project=text, agent=text, key=text, reason=text)
        for n, text in enumerate(AWKWARD)
    ]
    return [
        *labelled,
        *scattered(60, at),
        call("tiny", at, cost=1, cache_saving=-123, estimated_cost=0, estimated=True, duration=1),
        call(
            "huge",
            at,
            cost=999_999 * DOLLAR + 987_654_321,
            cache_saving=-12_345_678_901,
            duration=599_999_999,
        ),
        call("gone", at, engine="retired", model="x/y", cache_create_tokens=9, cache_create_long_tokens=4),
        call("plan", at, billing="subscription", list_cost=77, outcome="imported", reply_id="msg_1"),
        call("reused", at, billing="free", list_cost=5, outcome="cached", reply_id="msg_1"),
    ]


def moved(world, monkeypatch, text):
    """The rows of an empty ledger, once it has imported this."""
    monkeypatch.setenv("ROUTER_HOME", str(world.home / "other"))
    world.route("import", "-", input=text)
    return world.calls()


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_an_export_gives_back_the_same_rows(world, any_ledger, monkeypatch, form):
    add(world, awkward_calls())
    rows, text = world.calls(), world.route("export", "--format", form).stdout
    assert json.loads(world.route("import", "-", "--json", input=text).stdout)["skipped"] == len(rows)
    assert {row.id: row for row in moved(world, monkeypatch, text)} == {row.id: row for row in rows}


def test_an_export_survives_what_a_german_excel_does_to_it(world, monkeypatch):
    def saved(cell):
        assert not cell.startswith(("=", "+", "@", "\t"))
        try:
            return f"{float(cell):.10G}".replace(".", ",")
        except ValueError:
            return cell.upper() if cell.lower() in ("true", "false") else cell

    add(world, awkward_calls())
    rows, sheet = world.calls(), io.StringIO()
    exported = csv.reader(io.StringIO(world.route("export", "--format", "csv").stdout))
    csv.writer(sheet, delimiter=";").writerows([*(map(saved, row) for row in exported), [""] * 5])
    assert moved(world, monkeypatch, sheet.getvalue().encode("utf-8-sig")) == rows


@given(st.text())
def test_any_text_comes_back_from_its_cell_and_is_no_formula(text):
    assert unguarded(guarded(text)) == text
    assert not guarded(text).lstrip().startswith(("=", "+", "-", "@"))


def test_an_export_takes_a_period_labels_and_a_file(world, tmp_path):
    add(world, [call(1, now() - 9 * DAY, project="a"), call(2, now(), project="a"), call(3, now())])
    world.route("export", 7, "--project", "a", "-o", tmp_path / "calls.csv")
    assert [row["id"] for row in csv.DictReader((tmp_path / "calls.csv").read_text().splitlines())] == [
        "call_2"
    ]
    assert "cannot be written" in world.route("export", "-o", tmp_path / "no" / "file", status=1).stderr

import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from router.budget.windows import to_datetime, to_micros
from router.reports.queries import keep_up, select
from router.types import DAY, HOUR, Labels
from tests.reports.ledgers import add, call, cost_by, now, scattered

pytestmark = pytest.mark.usefixtures("small_blocks")


@contextmanager
def selected(world, *labels, **options):
    with world.books() as books, select(books.ledger, *labels, **options) as calls:
        yield calls


def costs(breakdown):
    return {group.names: group.totals.cost for group in breakdown.groups}


def total(world):
    with selected(world) as calls:
        return calls.total().cost


def test_any_grouping_and_filter_agrees_with_the_rows(world, any_ledger):
    end = now()
    rows = add(world, scattered(700, end))
    since, until = end - 30 * DAY, end - 2 * DAY
    for labels in (
        Labels(),
        Labels(key="ann"),
        Labels(project="shop", agent="main"),
        Labels(session="nobody"),
    ):
        wanted = {name: getattr(labels, name) for name in labels.__struct_fields__ if getattr(labels, name)}
        chosen = [
            r for r in rows if since <= r.at < until and all(getattr(r, n) == v for n, v in wanted.items())
        ]
        with selected(world, labels, since=since, until=until) as calls:
            assert calls.total().calls == len(chosen)
            assert costs(calls.by("session")) == cost_by(chosen, lambda r: (r.session,))
            assert costs(calls.by("task", "engine")) == cost_by(chosen, lambda r: (r.task_type, r.engine))
            assert calls.recent(3) == sorted(chosen, key=lambda r: -r.at)[:3]


@pytest.mark.parametrize("name", ["Asia/Kathmandu", "Australia/Lord_Howe", "America/St_Johns", "UTC"])
def test_times_are_local_across_odd_offsets_and_clock_changes(world, name):
    zone = ZoneInfo(name)
    rows = add(world, scattered(900, to_micros(datetime(2025, 11, 10, tzinfo=UTC))))

    def local(row):
        return to_datetime(row.at).astimezone(zone)

    with selected(world, zone=zone) as calls:
        for unit, form in (("hour", "%Y-%m-%d %H:00"), ("day", "%Y-%m-%d"), ("month", "%Y-%m")):
            found = costs(calls.by(unit))
            assert found == cost_by(rows, lambda r, form=form: (local(r).strftime(form),))
            assert list(found) == sorted(found)
        mondays = cost_by(rows, lambda r: (str(local(r).date() - timedelta(local(r).weekday())),))
        assert costs(calls.by("week")) == mondays


def test_days_start_at_local_midnight_to_the_microsecond(world):
    zone = ZoneInfo("Asia/Kathmandu")
    midnight = to_micros(datetime(2025, 3, 9, tzinfo=zone))
    add(
        world,
        [call(1, midnight - 1, cost=1), call(2, midnight, cost=10), call(3, midnight + 2 * DAY, cost=100)],
    )
    with selected(world, days=2, until=midnight + 2 * DAY, zone=zone) as calls:
        assert calls.total().cost == 10


def test_a_limit_keeps_the_dearest_and_sums_the_rest(world):
    rows = add(world, scattered(300, now()))
    expected = sorted(cost_by(rows, lambda r: r.session).values(), reverse=True)
    with selected(world) as calls:
        top = calls.by("session", limit=5)
    assert [group.totals.cost for group in top.groups] == expected[:5]
    assert (top.others, top.rest.cost, top.total.cost) == (
        len(expected) - 5,
        sum(expected[5:]),
        sum(expected),
    )


def test_totals_follow_corrections_late_settlements_and_back_dated_calls(world, any_ledger):
    end = now()
    lost = call("lost", end - 20 * DAY, outcome="lost", cost=5000, estimated=True)
    rows = add(world, [*scattered(400, end), lost])
    with world.books() as books:
        keep_up(books.ledger)
        with books.reading():
            assert books.ledger.database.execute("SELECT COUNT(*) FROM blocks").fetchone()[0] >= 6
    expected = sum(row.cost for row in rows)
    assert total(world) == expected

    oldest = min(rows, key=lambda row: row.at)
    world.route("budget", "correct", oldest.id, "0.25")
    assert total(world) == (expected := expected - oldest.cost + 250_000_000)

    with world.books() as books, books.writing():
        books.settle(replace(lost, outcome="ok", cost=70, estimated=False))
    assert total(world) == (expected := expected - 5000 + 70)

    add(world, [call("early", end - 10 * DAY, cost=3), call("twin", oldest.at, cost=4)])
    assert total(world) == expected + 7


def test_calls_of_one_microsecond_are_all_counted(world):
    at = now() - HOUR
    add(world, [call(number, at + number // 150, cost=1) for number in range(400)])
    assert total(world) == total(world) == 400


def test_a_report_is_right_while_another_program_holds_the_write_lock(world):
    rows = add(world, scattered(300, now()))
    with closing(sqlite3.connect(world.home / "ledger.sqlite3")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert total(world) == sum(row.cost for row in rows)


@pytest.mark.parametrize("limit", [1, 7, 500])
def test_the_dearest_sessions_are_the_start_of_the_whole_list(world, limit):
    end = now()
    free = [call(f"free{n}", end - n * HOUR, session=f"free{n // 3 % 40}", key="bob") for n in range(200)]
    add(world, [*scattered(300, end), *free])
    for labels in (Labels(), Labels(key="bob")):
        with selected(world, labels, days=20) as calls:
            whole, top = calls.by("session"), calls.by("session", limit=limit)
        assert set(top.groups) <= set(whole.groups)
        assert [(t.cost, t.calls) for _, t in top.groups] == [
            (t.cost, t.calls) for _, t in whole.groups[:limit]
        ]
        assert (top.total, top.others) == (whole.total, len(whole.groups[limit:]))

"""The ledger's calls as JSON Lines or CSV, oldest first."""

import csv
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TextIO

import msgspec

from router.reports.cells import dollars_cell, guarded
from router.reports.filters import matching
from router.reports.totals import Period
from router.store.calls import call_json, from_row
from router.store.ledger import Ledger
from router.types import Call, Labels

AMOUNTS = {
    "cost_usd": "cost",
    "list_cost_usd": "list_cost",
    "estimated_cost": "estimated_cost",
    "cache_saving_usd": "cache_saving",
}
"""Each amount's name in an export, and in a `Call`."""
UNROUNDED = "unrounded"
"""Excel saves ten digits of a number. This last column repeats, as text, any amount that has more."""
FIELDS = tuple(call_json(Call(id="", at=0, engine="", model="", billing="free", outcome="ok")))


def calls_in(ledger: Ledger, labels: Labels, period: Period) -> Iterator[Call]:
    """Call it inside a transaction."""
    where, values = matching(labels, period)
    return map(from_row, ledger.database.stream(f"SELECT * FROM calls WHERE {where} ORDER BY at, id", values))


def write_json_lines(calls: Iterable[Call], file: TextIO) -> None:
    encode = msgspec.json.Encoder().encode
    for call in calls:
        file.write(f"{encode(call_json(call)).decode()}\n")


def write_csv(calls: Iterable[Call], file: TextIO) -> None:
    writer, guard = csv.writer(file), lru_cache(4096)(guarded)
    writer.writerow((*FIELDS, UNROUNDED))
    for call in calls:
        row = call_json(call)
        for name, value in row.items():
            if type(value) is str and name != "timestamp":
                row[name] = guard(value)
        long = []
        for name, field in AMOUNTS.items():
            if (nanos := getattr(call, field)) is not None:
                row[name] = cell = dollars_cell(nanos)
                if len(cell) > 11:
                    long.append(f"{name}:{cell}")
        row["estimated"] = "true" if call.estimated else "false"
        writer.writerow((*row.values(), " ".join(long)))

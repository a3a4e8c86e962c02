"""Whatever a file holds, it gives calls that can be stored or an error that names a line."""

import csv
import io
import json
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from router.config.settings import load_settings
from router.errors import BadRequest
from router.reports.export import FIELDS, UNROUNDED, write_csv, write_json_lines
from router.reports.logs import LogReader
from router.reports.records import Records
from router.reports.staging import pack, staged, unpack
from router.types import DAY
from tests.reports.ledgers import call, now

briefly = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
SOUND = {"timestamp": "2025-03-14T15:30:00Z", "engine": "PNC", "input_tokens": 1200, "output_tokens": 30}
PIECES = (*"0123456789-+:./, eEkTZ$()'\"", "2025", "Mar", "UTC", "pm", "9" * 12, "nan", "\xb2", "cost_usd:")
words = st.text(max_size=8) | st.lists(st.sampled_from(PIECES), max_size=12).map("".join)
scalars = words | st.integers() | st.floats() | st.booleans() | st.none()
values = (
    scalars | st.lists(scalars, max_size=1) | st.dictionaries(st.sampled_from(FIELDS), scalars, max_size=2)
)
changes = st.dictionaries(st.sampled_from((*FIELDS, UNROUNDED, "date", "time", "usage")), values, max_size=3)


def read(data):
    records = Records(io.BufferedReader(io.BytesIO(data)), "log")
    with staged(LogReader(load_settings(), now()).calls(records), now()) as calls:
        return [each for batch in calls.batches(10) for each in unpack(pack(batch.values()))]


def check(data, rows=None):
    try:
        calls = read(data)
    except BadRequest as error:
        calls, message = None, str(error)
    if calls is None:
        assert re.match(r"log, line \d+: ", message)
    else:
        assert rows in (None, len(calls))
        assert all(0 <= each.cost < 2**63 and 0 <= each.input_tokens < 2**63 for each in calls)


@briefly
@given(changes)
def test_a_row_with_any_values_is_imported_or_named(world, changed):
    row, text = SOUND | changed, io.StringIO()
    check(json.dumps(row).encode(), 1)
    csv.writer(text).writerows((row, row.values()))
    check(text.getvalue().encode(), 1)


@briefly
@given(st.integers(0, 100), st.integers(0, 3), st.binary(max_size=4) | words.map(str.encode))
def test_damaged_bytes_never_crash_it(world, place, lost, gained):
    table = f"{','.join(SOUND)}\n{','.join(map(str, SOUND.values()))}\n"
    for data in (table.encode(), table.encode("utf-16"), json.dumps(SOUND).encode()):
        check(data[:place] + gained + data[place + lost :])


@briefly
@given(words.filter(lambda text: "\0" not in text), st.integers(0, 10**15))
def test_any_label_and_amount_comes_back_from_an_export(world, label, cost):
    original = call(1, now() - DAY, session=label or None, reason=label, cost=cost)
    for write in (write_csv, write_json_lines):
        write([original], text := io.StringIO(newline=""))
        assert list(map(astuple, read(text.getvalue().encode()))) == [astuple(original)]

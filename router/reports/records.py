"""The rows of a file of calls, in JSON Lines or CSV, with each field named as in an export."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain, islice

import msgspec

from router.errors import BadRequest
from router.reports.cells import unguarded
from router.reports.export import FIELDS, UNROUNDED

LONGEST_LINE = 1024 * 1024
MOST_TITLE_LINES = 20
COUNTS = tuple(name for name in FIELDS if name.endswith("_tokens"))

Record = dict[str, object]
"""Empty fields are left out."""

_OTHER_NAMES = {
    "timestamp": "ts at datetime created created_at timestamp_utc",
    "input_tokens": "input in tokens_in prompt_tokens",
    "output_tokens": "output out tokens_out completion_tokens",
    "cache_read_tokens": "cache_read cache_read_input_tokens",
    "cache_create_tokens": "cache_create cache_creation cache_creation_tokens cache_creation_input_tokens "
    "cache_write cache_write_tokens",
    "session_id": "session",
    "task_type": "task",
    "cost_usd": "cost",
}
_NAMES = {
    spelling.replace("_", ""): name
    for name in (*FIELDS, UNROUNDED, "date", "time", "usage")
    for spelling in (name, *_OTHER_NAMES.get(name, "").split())
}
_ALREADY_COUNTED = ("totaltokens", "reasoningtokens", "maxtokens", "tokenspersecond")
_UNKNOWN_COUNT = "?"


@lru_cache(1024)
def _name(spelling: str) -> str | None:
    """None for a field that does not matter."""
    letters = re.sub("[^a-z0-9]", "", spelling.lower())
    if letters in _NAMES or letters in _ALREADY_COUNTED:
        return _NAMES.get(letters)
    return f"{_UNKNOWN_COUNT}{spelling[:40]}" if "tokens" in letters else None


class Records:
    def __init__(self, file: io.BufferedReader, title: str) -> None:
        self._title = title
        encoding = json.detect_encoding(file.peek(4)[:4])
        self._text = io.TextIOWrapper(file, encoding, "surrogateescape", newline="")
        self.line = 0
        self.decimal_comma = False

    def fault(self, problem: object) -> BadRequest:
        return BadRequest(
            f"{self._title}, line {self.line}: {str(problem).rstrip('.')}. Nothing was imported."
        )

    def __iter__(self) -> Iterator[Record]:
        lines, saw_text = self._lines(), False
        for line in islice(filter(_has_content, lines), MOST_TITLE_LINES):
            if line.lstrip()[0] in "{[":
                yield from self._json(chain([line], lines))
                return
            for delimiter in ",;\t|":
                heading = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
                names = list(map(_name, heading))
                if "engine" in names and len(set(names) - {None}) > 1:
                    yield from self._csv(heading, lines, delimiter)
                    return
            saw_text = True
        if saw_text:
            self.line = 1
            raise self.fault(
                "this is neither JSON Lines nor CSV under a heading such as "
                "timestamp,engine,input_tokens,output_tokens"
            )

    def _lines(self) -> Iterator[str]:
        try:
            for line in iter(partial(self._text.readline, LONGEST_LINE + 1), ""):
                self.line += 1
                if len(line) > LONGEST_LINE:
                    raise self.fault(
                        "it is longer than the limit of 1 MB; put each call on a line of its own"
                    )
                if not line.isascii():
                    line = line.removeprefix("\ufeff")
                    line.encode()
                yield line
        except UnicodeError:
            raise self.fault("this is not UTF-8 text; save the file as CSV UTF-8, or JSON Lines") from None

    def _json(self, lines: Iterable[str]) -> Iterator[Record]:
        decode = msgspec.json.Decoder(Record).decode
        for line in filter(_has_content, lines):
            try:
                fields = decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                remedy = "; unpack a list with `jq -c '.[]' FILE`" if line.lstrip()[0] == "[" else ""
                raise self.fault(f"each line must be one whole JSON object ({error}){remedy}") from None
            record = self._record(zip(map(_name, fields), fields.values(), strict=True))
            if isinstance(usage := record.pop("usage", None), Mapping):
                record = self._record([*record.items(), *((_name(name), n) for name, n in usage.items())])
            yield record

    def _csv(self, heading: list[str], lines: Iterable[str], delimiter: str) -> Iterator[Record]:
        self.decimal_comma = delimiter == ";"
        names = list(map(_name, heading))
        needed = max((n + 1 for n, name in enumerate(names) if name in (*COUNTS, "cost_usd")), default=0)
        try:
            for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True):
                if cells == heading or not any(map(str.strip, cells)):
                    continue
                if len(cells) < needed or any(map(str.strip, cells[len(names) :])):
                    raise self.fault(f"it has {len(cells)} cells, but the heading has {len(names)}")
                yield self._record(zip(names, map(unguarded, cells), strict=False))
        except csv.Error as error:
            raise self.fault(f"{error}; check the quotation marks up to here") from None

    def _record(self, fields: Iterable[tuple[str | None, object]]) -> Record:
        record: Record = {}
        for name, value in fields:
            if name is None or value is None:
                continue
            if name[0] == _UNKNOWN_COUNT and value not in (0, "0") and _counts_something(value):
                raise self.fault(
                    f"{name[1:]!r} is not a known count; rename it to one of {', '.join(COUNTS)} "
                    "(input_tokens leaves out the cached ones), or remove it"
                )
            if record.setdefault(name, value) != value:
                raise self.fault(f"{name} is given twice, with different values; keep one")
        return record


def _has_content(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#", "\x1a")


def _counts_something(value: object) -> bool:
    """False for OpenAI's details where they only divide the output, or are all zeros."""
    if isinstance(value, Mapping):
        return any(count for name, count in value.items() if "cache" in name)
    return True

"""Ollama's own /api/chat and /api/embed. Only engines speak it, so it needs only a meter."""

import re
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder

from router.dialects.dialect import Dialect
from router.dialects.meter import Count, Meter, lenient, string_after
from router.types import Usage


class _Line(Struct, gc=False):
    done: bool = False
    error: Any = None


class _Counts(Struct, gc=False):
    """A count of zero is left out."""

    prompt_eval_count: Count | None = None
    eval_count: Count | None = None


_LINE = Decoder(_Line)
_COUNTS = Decoder(_Counts)


class OllamaMeter(Meter):
    boundary = re.compile(rb"\n")
    answer = string_after("content", "thinking", "name")

    def read_event(self, event: bytes) -> bool:
        self.measure(event)
        if not event.endswith(b'"done":false}\n'):
            self._read(event, whole=False)
        return True

    def read_body(self, body: bytes) -> None:
        self._read(body, whole=True)

    def _read(self, data: bytes, *, whole: bool) -> None:
        line = lenient(data, _LINE)
        if line and line.error:
            self.error = data.strip()
        elif line and (line.done or whole):
            self.finished = True
            counts = lenient(data, _COUNTS)
            if counts and counts != _Counts():
                self.count(
                    Usage(input=counts.prompt_eval_count or 0, output=counts.eval_count or 0), final=True
                )


class Ollama(Dialect):
    format = "ollama"
    meter_type = OllamaMeter

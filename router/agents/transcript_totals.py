"""The usage that a transcript holds only in its totals: compaction, titles and the like.

Claude Code writes a session's running totals as it opens and leaves the session. What they have grown by
since the last time, less the replies of that stretch, is what it never wrote down. In doubt, less is
counted.
"""

import mmap
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import ceil, inf
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from router.agents.transcript_lines import TOTALS, Message, billing_of, lines_before, mapped, micros
from router.types import Billing, Micros, Usage

_TIME = re.compile(rb'"timestamp":"([^"]{1,40})"')
_MODEL_SUFFIX = re.compile(r"(-\d{8})?(\[\w+\])?$")
"""The totals name a model as it was asked for, and a reply as it answered."""
_SHORT_PROMPT = 200_000
"""The most tokens that no model charges its long-context rates for."""
_Count = Annotated[int, Meta(ge=0, le=10**11)]
_Milliseconds = Annotated[float, Meta(ge=0, le=10**13)]


class _Counts(Struct):
    input: _Count = msgspec.field(name="inputTokens")
    output: _Count = msgspec.field(name="outputTokens")
    cache_read: _Count = msgspec.field(name="cacheReadInputTokens")
    writes: _Count = msgspec.field(name="cacheCreationInputTokens")
    cache_write_long: _Count = msgspec.field(name="cacheCreationEphemeral1hInputTokens", default=0)
    web_searches: _Count = msgspec.field(name="webSearchRequests", default=0)


class _Totals(Struct, rename="camel"):
    session_id: Annotated[str, Meta(max_length=200)]
    start_time: _Milliseconds
    """It stays the same for as long as the totals carry on from earlier ones."""
    total_duration: _Milliseconds
    model_usage: dict[Annotated[str, Meta(max_length=200)], _Counts]


class _Stretch(NamedTuple):
    totals: _Totals
    offset: int
    ended: Micros
    until: float
    """When the next one began. A sub-agent can answer after the main file's last line."""
    billing: Billing | None
    direct: bool
    folder: str | None
    opening: bool
    """Written ahead of the first lines, though it may already hold their replies."""


class Unlisted(NamedTuple):
    message: Message
    """One model's usage, as if it were one reply at the stretch's end."""
    began: Micros
    direct: bool
    """No gateway was in use, so no proxy can have booked it."""


def unlisted(transcript: Path, replies: Iterable[Message], offset: int = 0) -> Iterator[Unlisted]:
    """From the totals at or after `offset`. `replies` are all of the session's, once each."""
    stretches = _stretches(transcript)
    listed: list[defaultdict[str, Counter[str]]] = [defaultdict(Counter) for _ in stretches]
    ends, copied_until = [stretch.until for stretch in stretches], _copied_summary(transcript)
    for reply in replies:
        if reply.copied:
            copied_until = max(copied_until, reply.at)
        elif (place := bisect_left(ends, reply.at)) < len(stretches):
            for usage in reply.usage:
                listed[place][_plain(usage.model or reply.model)].update(_counted(usage))
    before: _Totals | None = None
    # Below zero where replies ran ahead of the totals, which may yet catch up with them.
    left: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for stretch, seen in zip(stretches, listed, strict=True):
        totals = stretch.totals
        earlier = before if before and before.start_time == totals.start_time else None
        before, now, then = totals, _by_model(totals), _by_model(earlier)
        forked = totals.start_time * 1000 <= copied_until
        if stretch.opening:
            before = totals if forked else None
            continue
        # A fork's first totals hold its parent's. And a reply that matches no total may be in any of them.
        if (forked and not earlier) or seen.keys() - now.keys():
            continue
        lasted = totals.total_duration - (earlier.total_duration if earlier else 0)
        for model, counts in now.items():
            left[model].update(counts)
            left[model].subtract(then[model] + seen[model])
            if more := +left[model]:
                left[model].subtract(more)
                if stretch.offset >= offset:
                    began = stretch.ended - int(abs(lasted) * 1000)
                    yield Unlisted(_message(stretch, model, more), began, stretch.direct)


def _stretches(transcript: Path) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    with mapped(transcript) as content:
        end = 0
        while (found := content.find(TOTALS, end)) >= 0 and (end := content.find(b"\n", found)) >= 0:
            start = content.rfind(b"\n", 0, found) + 1
            # The next totals make up for damaged ones.
            with suppress(ValueError, RecursionError):
                stretches.append(_stretch(content, start, end, stretches[-1].until if stretches else 0))
    return stretches


def _stretch(content: bytes | mmap.mmap, start: int, end: int, began: float) -> _Stretch:
    totals = msgspec.json.decode(content[start:end], type=_Totals)
    last = next(lines_before(content, '"parentUuid":', start), None)
    route = next(lines_before(content, '"type":"api-request-route"', start), None)
    ended = micros(last.timestamp) if last else int(totals.start_time * 1000)
    following = _TIME.search(content, end)
    next_began = micros(following[1].decode()) if following else inf
    # Lines are buffered, so a reply from before these totals can come after them.
    written = (totals.start_time + totals.total_duration) * 1000
    return _Stretch(
        totals,
        start,
        ended,
        max(began, ended, written, next_began - 1) if last else began,
        billing_of(route.credential) if route and route.credential else None,
        route is not None and route.provider not in (None, "customEndpoint"),
        last.cwd if last else None,
        opening=last is None,
    )


def _copied_summary(transcript: Path) -> Micros:
    """The time of a summary that opens the conversation, which only a fork's can."""
    with mapped(transcript) as content, suppress(ValueError):
        if (found := content.find(b'"parentUuid":')) >= 0:
            line = content[found : content.find(b"\n", found)]
            if b'"subtype":"compact_boundary"' in line and (time := _TIME.search(line)):
                return micros(time[1].decode())
    return 0


def _plain(model: str) -> str:
    return _MODEL_SUFFIX.sub("", model, count=1)


def _by_model(totals: _Totals | None) -> defaultdict[str, Counter[str]]:
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for model, counts in totals.model_usage.items() if totals else ():
        found[_plain(model)].update(msgspec.structs.asdict(counts))
    return found


def _counted(usage: Usage) -> dict[str, int]:
    same = {name: getattr(usage, name) for name in _Counts.__struct_fields__ if name != "writes"}
    return same | {"writes": usage.cache_write + usage.cache_write_long}


def _message(stretch: _Stretch, model: str, more: Counter[str]) -> Message:
    totals, counts = stretch.totals, dict(more)
    writes = counts.pop("writes", 0)
    long = counts["cache_write_long"] = min(writes, more["cache_write_long"])
    counts["cache_write"] = writes - long
    # These were several calls, which must not be priced as one very long one.
    parts = ceil((more["input"] + more["cache_read"] + writes + 1) / (_SHORT_PROMPT - 4))
    shares = ({name: (count + part) // parts for name, count in counts.items()} for part in range(parts))
    return Message(
        id=f"unlisted_{totals.session_id}_{totals.start_time:.0f}_{totals.total_duration:.0f}_{model}",
        model=next(name.partition("[")[0] for name in totals.model_usage if _plain(name) == model),
        at=stretch.ended,
        usage=tuple(msgspec.convert(share, Usage) for share in shares),
        finished=True,
        copied=False,
        billing=stretch.billing,
        session=totals.session_id,
        agent=None,
        folder=stretch.folder,
    )

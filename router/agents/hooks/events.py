"""What Claude Code tells a hook on standard input."""

import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from router.errors import BadRequest
from router.types import SECOND, PlanWindow


class _Limit(Struct):
    used_percentage: Annotated[float, Meta(ge=0, le=10**6)] | None = None
    resets_at: Annotated[float, Meta(ge=0, le=10**11)] | None = None


class _Limits(Struct):
    five_hour: _Limit | None = None
    seven_day: _Limit | None = None


class HookEvent(Struct):
    hook_event_name: str | None = None
    session_id: str | None = None
    transcript_path: str | None = None
    cwd: str | None = None
    model: str | dict[str, Any] | None = None
    """A name for the hooks, and an object for the status line."""
    tool_name: str | None = None
    rate_limits: _Limits | None = None

    @property
    def transcript(self) -> Path | None:
        return Path(self.transcript_path).expanduser() if self.transcript_path else None

    @property
    def plan_windows(self) -> list[PlanWindow]:
        limits = self.rate_limits or _Limits()
        return [
            PlanWindow("5h" if limit is limits.five_hour else "7d", percent, int(limit.resets_at * SECOND))
            for limit in (limits.five_hour, limits.seven_day)
            if limit and limit.resets_at and (percent := limit.used_percentage) is not None
        ]


def read_event(data: bytes) -> HookEvent:
    try:
        # Not msgspec's reader, which refuses the half surrogate pairs that a prompt can hold.
        return msgspec.convert(json.loads(data) if data.strip() else {}, HookEvent)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"standard input is not the JSON that Claude Code sends a hook ({error})") from None

"""An error, in the form that makes its client do the right thing."""

import math
from collections.abc import Mapping

from router.clients.agents import agent_of, lowered
from router.dialects import DIALECTS
from router.dialects.dialect import EVENT_STREAM
from router.errors import BudgetRefusal, EngineFailure, NoEngine, ProviderReply, RouterError, SettingsError
from router.types import Format


def refusal(error: RouterError, headers: Mapping[str, str], format: Format) -> ProviderReply:
    original = error.original if isinstance(error, EngineFailure) else None
    if original and original.headers.get("content-type") != EVENT_STREAM:
        # Claude Code recovers from an error by matching its wording.
        return original
    reply = {"content-type": "application/json"}
    if error.retry_after is not None:
        reply["retry-after"] = str(max(1, math.ceil(error.retry_after)))
    # Only a person can put these right, so an agent should stop and show them.
    for_a_person = isinstance(error, BudgetRefusal | SettingsError) or (
        isinstance(error, NoEngine) and error.retry_after is None
    )
    if for_a_person or (error.status < 500 and error.status not in (408, 429)):
        reply["x-should-retry"] = "false"
    agent = agent_of(lowered(headers))
    if agent == "codex" and (for_a_person or error.status in (401, 403)):
        # It retries every other status, and prints a 400's body as it is.
        return ProviderReply(400, reply | {"content-type": "text/plain; charset=utf-8"}, str(error).encode())
    if agent and for_a_person and error.status != BudgetRefusal.status:
        error = BudgetRefusal(str(error))
    return ProviderReply(error.status, reply, DIALECTS[format].error_body(error))

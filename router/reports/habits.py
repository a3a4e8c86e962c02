"""How much each kind of agent writes for what it reads: from the ledger, or else the usual ratios."""

import re
from collections import defaultdict
from collections.abc import Mapping
from decimal import Decimal

from msgspec import Struct

from router.config.document import normal
from router.store.ledger import Ledger
from router.types import DAY

USUAL_RATIOS = {
    "planner": Decimal("1.3"),
    "executor": Decimal("1.5"),
    "recognizer": Decimal("0.6"),
    "visual_inspector": Decimal("1.25"),
    "e2e_exerciser": Decimal("1.25"),
    "persona_simulator": Decimal("1.4"),
    "refinement_synth": Decimal("0.67"),
    "other": Decimal(1),
}
ENOUGH_CALLS = 20
LOOKBACK, MOST_CALLS = 30 * DAY, 50_000

_HISTORY = f"""
    SELECT agent, task_type, COUNT(*), CAST(SUM(prompt) AS BIGINT), CAST(SUM(cache_read_tokens) AS BIGINT),
        CAST(SUM(output_tokens) AS BIGINT)
    FROM (
        SELECT agent, task_type, cache_read_tokens, output_tokens,
            input_tokens + cache_read_tokens + cache_create_tokens AS prompt
        FROM calls WHERE at >= ? AND outcome IN ('ok', 'recorded', 'imported') AND NOT estimated
        ORDER BY at DESC LIMIT {MOST_CALLS}
    ) AS recent WHERE prompt > 0 GROUP BY agent, task_type
"""


class History(Struct):
    """Sums over some calls."""

    calls: int = 0
    prompt: int = 0
    cached: int = 0
    output: int = 0

    def add(self, calls: int, prompt: int, cached: int, output: int) -> None:
        self.calls += calls
        self.prompt += prompt
        self.cached += cached
        self.output += output


def kind_of(agent: str) -> str:
    """`Executor-2` and `executors` are of one kind."""
    return re.sub(r"[_#]*\d+$", "", normal(agent)).removesuffix("s") or normal(agent)


class Habits:
    def __init__(self, ledger: Ledger, own_ratios: Mapping[str, Decimal]) -> None:
        self._ratios = USUAL_RATIOS | {kind_of(kind): ratio for kind, ratio in own_ratios.items()}
        self._by_kind: defaultdict[str, History] = defaultdict(History)
        self._by_task: defaultdict[str, History] = defaultdict(History)
        for agent, task_type, *sums in ledger.database.execute(_HISTORY, (ledger.now - LOOKBACK,)).fetchall():
            if agent:
                self._by_kind[kind_of(agent)].add(*sums)
            elif task_type:
                self._by_task[task_type].add(*sums)

    def ratio(self, agent: str | None) -> Decimal:
        return self._ratios.get(kind_of(agent or ""), self._ratios["other"])

    def of_agent(self, agent: str) -> History | None:
        return _if_enough(self._by_kind.get(kind_of(agent)))

    def of_task(self, task_type: str) -> History | None:
        return _if_enough(self._by_task.get(task_type))


def _if_enough(history: History | None) -> History | None:
    return history if history and history.calls >= ENOUGH_CALLS else None

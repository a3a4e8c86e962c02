"""The kinds of saving that the ledger can show. Each is worked out call by call, from paid calls alone."""

import re
from collections.abc import Iterator
from math import ceil
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from router.config.home import command
from router.pricing.money import format_usd
from router.reports.queries import PROMPT, Selection, prompts_of
from router.reports.rates import RateCard
from router.reports.totals import Dimension
from router.store.blocks import Block, Numbers
from router.types import DOLLAR, MINUTE, Nanos

MOST_OF_A_KIND = 3
FEWEST_CALLS = 10
LIGHT_TASKS = ("classification", "extraction", "summarization", "translation", "chat")
LIGHT_AGENTS = re.compile(
    r"explor|search|scout|summar|classif|extract|translat|title|triage|lint|format", re.I
)
SHORT_PROMPT, SHORT_ANSWER = 4000, 300
CACHE_LIFE, SMALLEST_CACHED = 5 * MINUTE, 2048
SWOLLEN, COMPACTED = 100_000, 50_000
UNUSUAL = 3
FEWEST_FAILURES, FAILING_SHARE = 5, 0.05
_UNFINISHED = ("broken", "timeout", "lost")


class Tip(Struct, frozen=True):
    kind: Literal["economy", "cache", "context", "costly", "failures"]
    title: str
    evidence: str
    change: str
    monthly_saving: Nanos


class Savings:
    def __init__(self, calls: Selection, rates: RateCard, days: int) -> None:
        self._calls, self._rates, self._days = calls, rates, days

    def all(self) -> list[Tip]:
        economy = (*self._economy("task"), *self._economy("agent"))
        return [*economy, *self._cache(), *self._context(), *self._costly(), *self._failures()]

    def _monthly(self, saving: float) -> Nanos:
        return round(saving * 30 / self._days)

    def _economy(self, by: Dimension) -> Iterator[Tip]:
        def measure(block: Block) -> list[Numbers | None]:
            light = _among(block, "task", LIGHT_TASKS)
            chosen = light if by == "task" else ~light & ~_among(block, "agent", (None,))
            if not chosen.any():
                return [None] * 5
            rates, output = self._rates.of(block, economy=True), block.numbers("output_tokens")
            plain, read, written = map(block.numbers, PROMPT)
            instead = plain * rates.input + read * rates.cache_read + written * rates.cache_write
            cost = block.numbers("cost")
            saving = (cost - instead - output * rates.output) * (chosen & (rates.input > 0))
            return [saving.astype(np.int64), cost, np.ones_like(cost), plain + read + written, output]

        columns = (*PROMPT, *RateCard.COLUMNS, "output_tokens", "cost", "task", by)
        names, sums = self._calls.sums((by, "engine", "model"), columns, measure, 5, sparse=True)
        found = 0
        for row in _largest(sums[0], sums[2] >= FEWEST_CALLS, len(names)):
            saving, cost, count, prompt, output = (int(each[row]) for each in sums)
            name, engine, model = names[row]
            short = prompt < SHORT_PROMPT * count and output < SHORT_ANSWER * count
            economy = self._rates.economy_for(engine, model)
            if not economy or not (by == "task" or short or LIGHT_AGENTS.search(name)):
                continue
            work = f"{name} tasks" if by == "task" else f"agent {name}"
            yield Tip(
                "economy",
                f"Move {work} on {engine} to {_bare(economy[1])}",
                f"{count:,} calls on {_bare(model)} cost {format_usd(cost)}, with {prompt // count:,} tokens "
                f"in and {output // count:,} out on average. The same tokens would have cost "
                f"{format_usd(cost - saving)}.",
                f"Ask for the model {economy[0]}/{_bare(economy[1])} there, or ask for auto and send "
                "the header `x-route-mode: balanced`. Check a few answers first.",
                self._monthly(saving),
            )
            if (found := found + 1) == MOST_OF_A_KIND:
                return

    def _cache(self) -> Iterator[Tip]:
        def measure(block: Block) -> list[Numbers]:
            prompt, rates = prompts_of(block), self._rates.of(block)
            plain, read, _ = map(block.numbers, PROMPT)
            missed = _repeated(block, prompt) - read
            missed *= (missed * 2 > prompt) & (missed >= SMALLEST_CACHED) & (block.numbers("cost") > 0)
            was_plain = np.minimum(missed, plain)
            saving = was_plain * rates.input + (missed - was_plain) * rates.cache_write
            # What is new in each turn would have to be written to the cache.
            saving -= missed * rates.cache_read + (plain - was_plain) * (rates.cache_write - rates.input)
            return [
                (saving * (missed > 0)).astype(np.int64),
                missed,
                np.ones_like(missed),
                missed - was_plain,
            ]

        columns = (*PROMPT, *RateCard.COLUMNS, "cost", "session", "agent")
        names, sums = self._calls.sums(("project", "model"), columns, measure, 4, sparse=True)
        for row in _largest(sums[0], sums[2] >= FEWEST_CALLS):
            saving, missed, count, rewritten = (int(each[row]) for each in sums)
            project, model = names[row]
            steady = (
                "Keep the system prompt and the tools the same on every turn: no clock or random id in them."
            )
            unmarked = model.startswith("anthropic/") and rewritten * 2 < missed
            yield Tip(
                "cache",
                f"Use the prompt cache on {_bare(model)}" + (f" in project {project}" if project else ""),
                f"{count:,} calls came within 5 minutes of their session's last one, yet paid in full for "
                f"{missed:,} tokens that it had probably sent already.",
                f"Mark the last message with `cache_control`. {steady}" if unmarked else steady,
                self._monthly(saving),
            )

    def _context(self) -> Iterator[Tip]:
        def measure(block: Block) -> list[Numbers | None]:
            prompt = prompts_of(block)
            swollen = (prompt > SWOLLEN) & (block.numbers("cost") > 0)
            if not swollen.any():
                return [None] * 3
            swollen &= ~_among(block, "session", (None,))
            rates, excess = self._rates.of(block), (prompt - COMPACTED) * swollen
            # Old turns are what compacting drops, and they are the likeliest to have been cached.
            cached = np.minimum(excess, block.numbers("cache_read_tokens"))
            saving = cached * rates.cache_read + (excess - cached) * rates.input
            return [saving.astype(np.int64), np.ones_like(prompt), prompt]

        columns = (*PROMPT, *RateCard.COLUMNS, "cost", "session")
        names, (savings, counts, prompts) = self._calls.sums(("session",), columns, measure, 3, sparse=True)
        lasting = counts >= FEWEST_CALLS // 2
        if worst := [names[row] for row in _largest(savings, lasting)]:
            sessions, count = int(lasting.sum()), int(counts[lasting].sum())
            yield Tip(
                "context",
                f"Compact {sessions:,} swollen sessions" if sessions > 1 else f"Compact session {worst[0]}",
                f"{count:,} calls each carried over {SWOLLEN:,} tokens of context, "
                f"{int(prompts[lasting].sum()) // count:,} on average. The saving is that of carrying "
                f"{COMPACTED:,}." + (f" The dearest: {', '.join(worst)}." if sessions > 1 else ""),
                f"Run /compact at {SWOLLEN:,} tokens, and start a new session for each new task.",
                self._monthly(int(savings[lasting].sum())),
            )

    def _costly(self) -> Iterator[Tip]:
        def measure(block: Block) -> list[Numbers]:
            return [block.numbers("cost"), block.numbers("calls")]

        names, (costs, counts) = self._calls.sums(("agent",), ("cost", "calls"), measure, sparse=True)
        known = np.array([name is not None for name in names], bool) & (counts >= FEWEST_CALLS // 2)
        if known.sum() < 2:
            return
        each = costs // np.maximum(counts, 1)
        usual = int(np.quantile(each[known], 0.5, method="lower"))
        savings = costs - 2 * usual * counts
        for row in _largest(savings, known & (each >= UNUSUAL * usual)):
            name, count = names[row], int(counts[row])
            daily = max(1, ceil(2 * usual * count / self._days / DOLLAR))
            yield Tip(
                "costly",
                f"Rein in agent {name}",
                f"Its {count:,} calls cost {format_usd(int(each[row]))} each, "
                f"{each[row] / usual:.1f} times the typical agent's {format_usd(usual)}. "
                "The saving is that of coming down to twice the typical.",
                "Give it fewer files and a narrower brief, or cap every agent under `budgets` with "
                f"`each_agent: {{usd: {daily}, window: day, per: agent}}`.",
                self._monthly(int(savings[row])),
            )

    def _failures(self) -> Iterator[Tip]:
        def measure(block: Block) -> list[Numbers]:
            unfinished = _among(block, "outcome", _UNFINISHED)
            failed = block.numbers("failures") + unfinished
            return [failed, block.numbers("cost") * unfinished, np.ones_like(failed)]

        names, (failed, wasted, tried) = self._calls.sums(
            ("engine",), ("outcome", "failures", "cost"), measure
        )
        for row in _largest(failed, (failed >= FEWEST_FAILURES) & (failed >= FAILING_SHARE * tried)):
            cost = int(wasted[row])
            paid = (
                f"Those that broke off or timed out cost {format_usd(cost)}."
                if cost
                else "They cost time only."
            )
            yield Tip(
                "failures",
                f"Fix the failures on {names[row]}",
                f"{int(failed[row]):,} of its {int(tried[row]):,} attempts failed. {paid}",
                f"Run `{command()} doctor`. If it is rate limited, give it `quotas`; "
                "if slow, a longer `timeout`.",
                self._monthly(cost),
            )


def _bare(model: str) -> str:
    return model.partition("/")[2] or model


def _among(block: Block, column: str, wanted: tuple[str | None, ...]) -> NDArray[np.bool_]:
    names, codes = block.names(column), block.numbers(column)
    chosen = np.zeros(len(names), bool)
    chosen[[names.index(name) for name in wanted if name in names]] = True
    return chosen[codes]


def _largest(figures: Numbers, eligible: NDArray[np.bool_], limit: int = MOST_OF_A_KIND) -> list[int]:
    rows = np.flatnonzero(eligible & (figures > 0))
    largest: list[int] = rows[np.argsort(-figures[rows], kind="stable")[:limit]].tolist()
    return largest


def _repeated(block: Block, prompts: Numbers) -> Numbers:
    """How much of each prompt its conversation had probably sent within the cache's lifetime."""
    conversation = (block.numbers("session") * block.size + block.numbers("agent")) * block.size
    conversation += block.numbers("model")
    order = np.argsort(conversation, kind="stable")
    earlier, later = order[:-1], order[1:]
    at = block.numbers("at")
    follows = (conversation[earlier] == conversation[later]) & (at[later] - at[earlier] <= CACHE_LIFE)
    # A conversation only grows. A shorter prompt starts another, or follows a compaction.
    follows &= prompts[later] >= prompts[earlier]
    repeated = np.zeros(block.size, np.int64)
    repeated[later] = prompts[earlier] * follows
    return repeated * ~_among(block, "session", (None,))

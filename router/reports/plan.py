"""Reading a plan: phases, waves and agents with counts, in whichever shape they were written."""

import re
from decimal import Decimal
from pathlib import Path
from unicodedata import category

from msgspec import Struct
from msgspec.structs import replace

from router.config.document import Value, normal, parse_flag, read_document
from router.pricing.money import parse_count, parse_number
from router.types import TASK_TYPES, TaskType

MOST_ENTRIES, DEEPEST = 10_000, 8
MOST_CALLS, MOST_TOKENS = 10**9, 10**9

_LEVELS = ("phases", "waves", "agents")
_SPELLINGS = {
    "phases": ("phases", "stages", "steps"),
    "waves": ("waves",),
    "agents": ("agents", "tasks"),
    "name": ("name", "agent", "role", "kind", "phase", "wave", "plan", "title", "id"),
    "count": ("count", "n", "repeat", "times", "instances"),
    "calls": ("calls", "turns", "requests"),
    "input_tokens": ("input_tokens", "input", "tokens", "tokens_in", "prompt_tokens"),
    "output_tokens": ("output_tokens", "output", "tokens_out", "completion_tokens"),
    "ratio": ("ratio",),
    "model": ("model", "engine"),
    "type": ("type", "task_type"),
    "task": ("task", "prompt"),
    "tools": ("tools",),
    "defaults": ("defaults",),
    "notes": ("notes", "note", "description", "comment", "project", "version"),
}
_MEANINGS = {spelling: field for field, spellings in _SPELLINGS.items() for spelling in spellings}
_COUNT_FIRST = re.compile(r"(?P<count>\d[\d,]*) ?[x\u00d7*]? (?P<name>.+)", re.IGNORECASE)
_COUNT_LAST = re.compile(r"(?P<name>.+?)(?: [x\u00d7*] ?| \(x?|:)(?P<count>\d[\d,]*)\)?", re.IGNORECASE)


class Step(Struct, frozen=True, kw_only=True):
    """Some agents of one kind, in one place of the plan. Tokens are for each call."""

    phase: str | None = None
    wave: str | None = None
    agent: str | None = None
    kind: str | None = None
    """Whose ratio it takes, if not that of its own name."""
    repeats: int = 1
    """How many times its wave runs."""
    count: int = 1
    calls: int = 1
    input_tokens: int | None = None
    output_tokens: int | None = None
    ratio: Decimal | None = None
    model: str = "auto"
    task_type: TaskType | None = None
    task: str | None = None
    tools: bool | None = None

    @property
    def all_calls(self) -> int:
        return self.repeats * self.count * self.calls


def read_plan(file: Path) -> list[Step]:
    document = read_document(file)
    if _is_mapping(document) and len(named := document.named(normal)) == 1:
        [(name, inside)] = named.items()
        document = inside if normal(name) == "plan" and not inside.is_scalar else document
    if not document or document.is_scalar:
        document.fail(
            "a plan lists `phases`, `waves` or `agents`, such as `agents: {planner: 1, executor: 4}`"
        )
    reader = _Reader()
    if _is_list(document):
        reader.level(document, "agents", Step(), 0)
    else:
        reader.entry(document, "plan", None, Step(), 0)
    if not reader.steps:
        document.fail("the plan has no agents; list some under `agents`")
    return reader.steps


class _Reader:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._entries = 0

    def level(self, value: Value, level: str, outer: Step, depth: int) -> None:
        """The phases, the waves or the agents: a list, or a mapping by name."""
        if _is_mapping(value) and not (level == "agents" and _is_one_agent(value)):
            for name, member in value.named(normal).items():
                self.entry(member, level, name, outer, depth + 1)
            return
        for number, member in enumerate(value.items(), 1):
            if member.is_scalar and level == "phases":
                member.fail("this lists no agents; add `agents` to it")
            elif member.is_scalar:
                for text in member.require(lambda text: re.split(r",\s+|,(?!\d)", text)):
                    self._mention(member, text, outer)
            elif _is_mapping(member) and _names_its_members(member, level):
                self.level(member, level, outer, depth + 1)
            else:
                self.entry(member, level, None, outer, depth + 1, number)

    def entry(
        self, value: Value, level: str, name: str | None, outer: Step, depth: int, number: int = 1
    ) -> None:
        """One phase, wave or agent, or the whole plan."""
        self._tally(value, depth)
        if not value or value.is_scalar:
            if level == "agents" and name:
                self._add(value, replace(outer, agent=_name(value, name), count=value.get(_count, 1)))
            else:
                self._members(value, _placed(outer, level, name, number, value), depth)
        elif _is_list(value) or not (level == "agents" or _has_fields(value)):
            self._members(value, _placed(outer, level, name, number, value), depth)
        else:
            self._described(value, level, name, outer, depth, number)

    def _described(
        self, value: Value, level: str, name: str | None, outer: Step, depth: int, number: int
    ) -> None:
        fields = _fields(value)
        step = _with_settings(outer, _fields(fields["defaults"]))
        step = _with_settings(step, fields)
        name, count = fields["name"].get(str, name), fields["count"].get(_count, 1)
        inner = [inner for inner in _LEVELS if fields[inner].written]
        if level == "agents" and not inner:
            kind = _kind(fields["type"])
            agent = _name(value, name or kind or "agent")
            self._add(value, replace(step, agent=agent, kind=kind, count=count))
            return
        step = _placed(replace(step, repeats=step.repeats * count), level, name, number, value)
        if len(inner) > 1:
            # As in `waves: 3` beside the agents of each.
            for numbered in [each for each in inner[:-1] if fields[each].is_scalar]:
                times = fields[numbered].require(_count)
                step = replace(step, repeats=step.repeats * times, wave=step.wave or f"{times} {numbered}")
                inner.remove(numbered)
        for each in inner:
            if each != "agents" and (fields[each].is_scalar or not fields[each]):
                fields[each].fail(f"list the {each} here, or give their number with `agents` beside it")
            self.level(fields[each], each, step, depth)
        if not inner:
            if not (step.input_tokens or step.task):
                value.fail("this lists no agents; add `agents`, or its own `input_tokens`")
            self._add(value, replace(step, agent=_name(value, name or "agent")))

    def _members(self, value: Value, place: Step, depth: int) -> None:
        if not value or (value.is_scalar and value.require(str).strip().isdigit()):
            value.fail("this lists no agents; indent them under it")
        self.level(value, "agents", place, depth)

    def _mention(self, value: Value, text: str, outer: Step) -> None:
        """Such as `planner`, `4 executors` or `executor x4`."""
        self._tally(value, 0)
        name = text.strip()[:200]
        match = _COUNT_FIRST.fullmatch(name) or _COUNT_LAST.fullmatch(name)
        name, count = (
            (match["name"], match["count"]) if match else ("agent", name) if name.isdigit() else (name, "1")
        )
        if name:
            self._add(
                value, replace(outer, agent=_name(value, name), count=value.require(lambda _: _count(count)))
            )

    def _add(self, value: Value, step: Step) -> None:
        if step.all_calls > MOST_CALLS:
            value.fail(f"this comes to more than {MOST_CALLS:,} calls; check the counts")
        if step.all_calls:
            self.steps.append(step)

    def _tally(self, value: Value, depth: int) -> None:
        self._entries += 1
        if depth > DEEPEST:
            value.fail(f"this is nested more than {DEEPEST} deep; use phases, waves and agents")
        if self._entries > MOST_ENTRIES:
            value.fail(
                f"the plan has more than {MOST_ENTRIES:,} entries; use `count` for those that are alike"
            )


def _placed(step: Step, level: str, name: str | None, number: int, value: Value) -> Step:
    if level == "plan":
        return step
    noun = "wave" if level == "waves" or step.phase else "phase"
    title = _name(value, name) if name and not name.isdigit() else f"{noun} {name or number}"
    return replace(step, **{noun: title})


def _with_settings(step: Step, fields: dict[str, Value]) -> Step:
    """What is set on a plan, a phase or a wave holds for all that is in it."""
    task = fields["task"].get(str, None)
    typed = [normal(text) for text in (fields["type"].get(str, None), task) if text]
    stated = fields["output_tokens"] or fields["ratio"]
    tools = fields["tools"]
    return replace(
        step,
        calls=fields["calls"].get(_count, step.calls),
        input_tokens=fields["input_tokens"].get(parse_tokens, step.input_tokens),
        output_tokens=fields["output_tokens"].get(parse_tokens, None if stated else step.output_tokens),
        ratio=fields["ratio"].get(_ratio, step.ratio),
        model=fields["model"].get(str.strip, step.model),
        task_type=next((known for known in TASK_TYPES if known in typed), step.task_type),
        task=task or step.task,
        tools=True if _is_list(tools) else tools.get(parse_flag, step.tools),
    )


def _fields(value: Value) -> dict[str, Value]:
    given = value.fields(_MEANINGS)
    fields = {}
    for field, spellings in _SPELLINGS.items():
        written = [given[spelling] for spelling in spellings if given[spelling].written]
        if len(written) > 1 and field not in ("name", "notes"):
            written[1].fail(f"this and another setting here both mean `{field}`; keep one")
        fields[field] = written[0] if written else given[field]
    # In `{name: builder, role: executor}` the second says which kind of agent it is.
    roles = [given[spelling] for spelling in ("role", "kind", "agent") if given[spelling]]
    if roles and not fields["type"]:
        fields["type"] = roles[0]
    return fields


def _kind(value: Value) -> str | None:
    kind = value.get(str, None)
    return None if kind is None or normal(kind) in TASK_TYPES else kind


def _has_fields(value: Value) -> bool:
    return any(normal(name) in _MEANINGS for name in value.named(normal))


def _names_its_members(value: Value, level: str) -> bool:
    """In a list of waves, `{build: [...]}` names a wave, and `{executor: 2}` is one."""
    counts = all(
        inside.is_scalar and inside.require(str).isdigit() for inside in value.named(normal).values()
    )
    return not _has_fields(value) and (level == "agents" or not counts)


def _is_one_agent(value: Value) -> bool:
    return all(normal(name) in _MEANINGS and inside.is_scalar for name, inside in value.named(normal).items())


def _is_list(value: Value) -> bool:
    return bool(value) and value.items() != [value]


def _is_mapping(value: Value) -> bool:
    return bool(value) and not value.is_scalar and not _is_list(value)


def _name(value: Value, name: str) -> str:
    name = " ".join(name.split())
    if len(name) > 200 or any(category(letter) in ("Cc", "Cs") for letter in name):
        value.fail("a name is at most 200 printable characters")
    return name


def _count(text: str) -> int:
    return parse_count(text.strip().lower().strip("x\u00d7"))


def _ratio(text: str) -> Decimal:
    if (ratio := parse_number(text, "1.3")) > 1000:
        raise ValueError("a ratio is output tokens for each input token, such as 1.3")
    return ratio


def parse_tokens(text: str) -> int:
    tokens = parse_count(text.strip().lower().removesuffix("tokens").removeprefix("~"))
    if tokens > MOST_TOKENS:
        raise ValueError(f"one call has at most {MOST_TOKENS:,} tokens; spread them over `calls`")
    return tokens

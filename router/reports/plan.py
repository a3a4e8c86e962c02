"""Reading a plan: phases, waves and agents with counts, in whichever shape they were written."""

import re
from pathlib import Path

from msgspec.structs import replace

from router.config.document import Value, normal, read_document
from router.reports.plan_fields import (
    checked_name,
    fields_of,
    has_fields,
    is_list,
    is_mapping,
    is_one_agent,
    parse_times,
    stated_kind,
    with_settings,
)
from router.reports.steps import MOST_CALLS, Step

MOST_ENTRIES, DEEPEST = 10_000, 8

_LEVELS = ("phases", "waves", "agents")
_COUNT_FIRST = re.compile(r"(?P<count>\d[\d,]*) ?[x\u00d7*]? (?P<name>.+)", re.IGNORECASE)
_VAGUE_COUNT = re.compile(
    r"(?:^|\sx ?)(?:\d+ ?(?:-|\u2013|to|or) ?\d+|\d+\.\d+k?|\d+[k+]|~\d+)x?(?:\s|$)"
    r"|^(?:two|three|four|five|six|seven|eight|nine|ten|twelve|twenty|several) ",
    re.IGNORECASE,
)
_COUNT_LAST = re.compile(r"(?P<name>.+?)(?: [x\u00d7*] ?| \(x?|:)(?P<count>\d[\d,]*)\)?", re.IGNORECASE)


def read_plan(file: Path) -> list[Step]:
    document = read_document(file)
    if is_mapping(document) and len(named := document.named(normal)) == 1:
        [(name, inside)] = named.items()
        document = inside if normal(name) == "plan" and not inside.is_scalar else document
    if not document or document.is_scalar:
        document.fail(
            "a plan lists `phases`, `waves` or `agents`, such as `agents: {planner: 1, executor: 4}`"
        )
    reader = _Reader()
    if is_list(document):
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
        if is_mapping(value) and not (level == "agents" and is_one_agent(value)):
            for name, member in value.named(normal).items():
                self.entry(member, level, name, outer, depth + 1)
            return
        for number, member in enumerate(value.items(), 1):
            if member.is_scalar and level == "phases":
                member.fail("this lists no agents; add `agents` to it")
            elif member.is_scalar:
                for text in member.require(lambda text: re.split(r",\s+|,(?!\d)", text)):
                    self._mention(member, text, outer)
            elif is_mapping(member) and _names_its_members(member, level):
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
                self._add(
                    value, replace(outer, agent=checked_name(value, name), count=value.get(parse_times, 1))
                )
            else:
                self._members(value, _placed(outer, level, name, number, value), depth)
        elif is_list(value) or not (level == "agents" or has_fields(value)):
            self._members(value, _placed(outer, level, name, number, value), depth)
        else:
            self._described(value, level, name, outer, depth, number)

    def _described(
        self, value: Value, level: str, name: str | None, outer: Step, depth: int, number: int
    ) -> None:
        fields = fields_of(value)
        step = with_settings(outer, fields_of(fields["defaults"]))
        step = with_settings(step, fields)
        name, count = fields["name"].get(str, name), fields["count"].get(parse_times, 1)
        inner = [inner for inner in _LEVELS if fields[inner].written]
        if level == "agents" and not inner:
            kind = stated_kind(fields["type"])
            agent = checked_name(value, name or kind or "agent")
            self._add(value, replace(step, agent=agent, kind=kind, count=count))
            return
        step = _placed(replace(step, repeats=step.repeats * count), level, name, number, value)
        if len(inner) > 1:
            # As in `waves: 3` beside the agents of each.
            for numbered in [each for each in inner[:-1] if fields[each].is_scalar]:
                times = fields[numbered].require(parse_times)
                step = replace(step, repeats=step.repeats * times, wave=step.wave or f"{times} {numbered}")
                inner.remove(numbered)
        for each in inner:
            if each != "agents" and (fields[each].is_scalar or not fields[each]):
                fields[each].fail(f"list the {each} here, or give their number with `agents` beside it")
            self.level(fields[each], each, step, depth)
        if not inner:
            if not (step.input_tokens or step.task):
                value.fail("this lists no agents; add `agents`, or its own `input_tokens`")
            self._add(value, replace(step, agent=checked_name(value, name or "agent")))

    def _members(self, value: Value, place: Step, depth: int) -> None:
        if not value or (value.is_scalar and value.require(str).strip().isdigit()):
            value.fail("this lists no agents; indent them under it")
        self.level(value, "agents", place, depth)

    def _mention(self, value: Value, text: str, outer: Step) -> None:
        """Such as `planner`, `4 executors` or `executor x4`."""
        self._tally(value, 0)
        name = text.strip()[:200]
        if _VAGUE_COUNT.search(name):
            value.fail(f"{name!r} has no exact count; give one in digits, as in `3 reviewers`")
        match = _COUNT_FIRST.fullmatch(name) or _COUNT_LAST.fullmatch(name)
        name, count = (
            (match["name"], match["count"]) if match else ("agent", name) if name.isdigit() else (name, "1")
        )
        if name:
            self._add(
                value,
                replace(
                    outer, agent=checked_name(value, name), count=value.require(lambda _: parse_times(count))
                ),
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
    title = checked_name(value, name) if name and not name.isdigit() else f"{noun} {name or number}"
    return replace(step, **{noun: title})


def _names_its_members(value: Value, level: str) -> bool:
    """In a list of waves, `{build: [...]}` names a wave, and `{executor: 2}` is one."""
    counts = all(
        inside.is_scalar and inside.require(str).isdigit() for inside in value.named(normal).values()
    )
    return not has_fields(value) and (level == "agents" or not counts)

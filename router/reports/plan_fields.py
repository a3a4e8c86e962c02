"""The settings of one entry in a plan, however they are spelt."""

from decimal import Decimal
from unicodedata import category

from msgspec.structs import replace

from router.config.document import Value, normal, parse_flag
from router.pricing.money import parse_count, parse_number
from router.reports.steps import MOST_TOKENS, Step
from router.types import TASK_TYPES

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


def with_settings(step: Step, fields: dict[str, Value]) -> Step:
    """What is set on a plan, a phase or a wave holds for all that is in it."""
    task = fields["task"].get(str, None)
    typed = [normal(text) for text in (fields["type"].get(str, None), task) if text]
    stated = fields["output_tokens"] or fields["ratio"]
    tools = fields["tools"]
    return replace(
        step,
        calls=fields["calls"].get(parse_times, step.calls),
        input_tokens=fields["input_tokens"].get(parse_tokens, step.input_tokens),
        output_tokens=fields["output_tokens"].get(parse_tokens, None if stated else step.output_tokens),
        ratio=fields["ratio"].get(_ratio, step.ratio),
        model=fields["model"].get(str.strip, step.model),
        task_type=next((known for known in TASK_TYPES if known in typed), step.task_type),
        task=task or step.task,
        tools=True if is_list(tools) else tools.get(parse_flag, step.tools),
    )


def fields_of(value: Value) -> dict[str, Value]:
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


def stated_kind(value: Value) -> str | None:
    kind = value.get(str, None)
    return None if kind is None or normal(kind) in TASK_TYPES else kind


def has_fields(value: Value) -> bool:
    return any(normal(name) in _MEANINGS for name in value.named(normal))


def is_one_agent(value: Value) -> bool:
    return all(normal(name) in _MEANINGS and inside.is_scalar for name, inside in value.named(normal).items())


def is_list(value: Value) -> bool:
    return bool(value) and value.items() != [value]


def is_mapping(value: Value) -> bool:
    return bool(value) and not value.is_scalar and not is_list(value)


def checked_name(value: Value, name: str) -> str:
    name = " ".join(name.split())
    if len(name) > 200 or any(category(letter) in ("Cc", "Cs") for letter in name):
        value.fail("a name is at most 200 printable characters")
    return name


def parse_times(text: str) -> int:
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

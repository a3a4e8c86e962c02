"""Draws the examples that teach task types: balanced across sources, and rearranged as people paste things."""

import random
import re
from collections import Counter

import msgspec

from router.routing import features
from router.types import TASK_TYPES
from training.corpus import OWN, Corpus, Task
from training.lexicon import COMMON_WORDS, Lexicon

LESSONS = 120_000
_MOST_PER_SOURCE = 150
"""One source's prompts of one type count as at most so many, or the model would learn that source's habits."""
_OWN_WEIGHT = 1.5
_REARRANGED, _UNINTELLIGIBLE = 0.25, 0.015

_CALCULATING = ("math", "physics", "chemistry", "engineering")
_INSTRUCTION_THEN_PASTE = re.compile(r"([^\n]{8,300}?(?:[:?\uff1a\uff1f]\s*\n|\n\n))\s*(.{60,})", re.DOTALL)


class Lessons(msgspec.Struct, frozen=True):
    rows: list[list[int]]
    labels: list[int]


def draw_lessons(corpus: Corpus, lexicon: Lexicon) -> Lessons:
    rng = random.Random(0)
    vocabulary = features.Vocabulary(lexicon.words)
    tasks = corpus.tasks + _calculations(corpus, rng)
    pastes = _Pastes(tasks, rng)
    as_written = {task: vocabulary.read(task.prompt) for task in tasks}
    lessons = Lessons([], [])
    for task in rng.choices(tasks, _weights(tasks), k=LESSONS):
        chance, label = rng.random(), task.task
        if chance < _UNINTELLIGIBLE:
            rows, label = _garble(as_written[task], lexicon, rng), "general"
        elif chance < _REARRANGED:
            rows = vocabulary.read(pastes.rearrange(task))
        else:
            rows = as_written[task]
        lessons.rows.append(rows)
        lessons.labels.append(TASK_TYPES.index(label))
    return lessons


def _weights(tasks: list[Task]) -> list[float]:
    sizes = Counter((task.source, task.task) for task in tasks)
    weights = [
        _OWN_WEIGHT if task.source == OWN else min(1, _MOST_PER_SOURCE / sizes[task.source, task.task])
        for task in tasks
    ]
    totals = dict.fromkeys(TASK_TYPES, 0.0)
    for task, weight in zip(tasks, weights, strict=True):
        totals[task.task] += weight
    totals["general"] *= 4  # it is also what doubt falls back on, so it needs less of a head start
    return [weight / totals[task.task] ** 0.5 for task, weight in zip(tasks, weights, strict=True)]


def _calculations(corpus: Corpus, rng: random.Random) -> list[Task]:
    """Exam questions that call for a calculation are reasoning, with or without their choices."""
    return [
        Task(question if rng.random() < 0.6 else outcome.prompt, "reasoning", outcome.domain)
        for outcome in corpus.outcomes
        if outcome.domain in _CALCULATING
        and re.search(r"\d", question := outcome.prompt.partition("\nA. ")[0])
    ]


def _garble(rows: list[int], lexicon: Lexicon, rng: random.Random) -> list[int]:
    """What a language that the model does not know looks like: punctuation, gaps and chance matches."""
    unknown = rng.random()

    def stranger() -> int:
        return features.UNKNOWN if rng.random() < unknown else rng.randrange(COMMON_WORDS, len(lexicon.words))

    return [stranger() if lexicon.words[row].isalpha() else row for row in rows]


def _is_code(text: str) -> bool:
    return sum(map(text.count, "{}=;_(<")) > 0.025 * len(text)


class _Pastes:
    """Teaches that the instruction decides, whatever was pasted and on whichever side."""

    def __init__(self, tasks: list[Task], rng: random.Random) -> None:
        self._rng = rng
        pastes = [
            parts[2]
            for task in tasks
            if task.task not in ("translation", "coding", "reasoning")
            and (parts := _INSTRUCTION_THEN_PASTE.fullmatch(task.prompt))
            and len(parts[2]) > 150
        ]
        self._code = [paste for paste in pastes if _is_code(paste)]
        self._prose = [paste for paste in pastes if not _is_code(paste)]

    def rearrange(self, task: Task) -> str:
        rng = self._rng
        if task.task in ("chat", "general", "reasoning") or task.source == "p3":
            return task.prompt
        if parts := _INSTRUCTION_THEN_PASTE.fullmatch(task.prompt):
            instruction, paste = parts[1].strip(), parts[2]
        elif task.source in (OWN, "sni_descriptions") and len(task.prompt) < 200 and "\n" not in task.prompt:
            technical = task.task in ("architecture", "summarization", "extraction") and rng.random() < 0.25
            pool = self._code if technical or task.task in ("coding", "review") else self._prose
            instruction, paste = task.prompt, rng.choice(pool)
        else:
            return task.prompt
        while rng.random() < 0.45:
            paste += "\n" + rng.choice(self._code if _is_code(paste) else self._prose)
        between = rng.choice("\n\n\n ")
        return instruction + between + paste if rng.random() < 0.45 else paste + between + instruction

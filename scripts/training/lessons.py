"""Draws the examples that teach task types, balanced across sources and varied in layout and language."""

import random
import re
from collections import Counter

import msgspec

from router.routing import features
from router.types import TASK_TYPES
from training.corpus import OWN, Corpus, Task
from training.lexicon import Lexicon

LESSONS = 80_000
_MOST_PER_SOURCE = 150
"""One source's prompts of one type count as at most so many, or the model would learn its habits."""
_OWN_WEIGHT = 1.5
_REARRANGED, _UNINTELLIGIBLE, _GLOSSED = 0.22, 0.015, 0.11

_CALCULATING = ("math", "physics", "chemistry", "engineering")
_INSTRUCTION_THEN_PASTE = re.compile(r"([^\n]{8,300}?(?:[:?\uff1a\uff1f]\s*\n|\n\n))\s*(.{60,})", re.DOTALL)


class Lessons(msgspec.Struct, frozen=True):
    rows: list[list[int]]
    labels: list[int]


def draw_lessons(corpus: Corpus, lexicon: Lexicon) -> Lessons:
    rng = random.Random(0)
    vocabulary = features.Vocabulary(lexicon.words)
    tasks = corpus.tasks + _exam_questions(corpus, rng)
    pastes = _Pastes(tasks, rng)
    as_written = {task: vocabulary.read(task.prompt) for task in tasks}
    scraps = [
        row
        for row, word in enumerate(lexicon.words)
        if len(word) <= 4 and word.isascii() and lexicon.foreign[row]
    ]
    lessons = Lessons([], [])
    for task in rng.choices(tasks, _weights(tasks), k=LESSONS):
        chance, label = rng.random(), task.task
        rows = vocabulary.read(pastes.rearrange(task)) if rng.random() < _REARRANGED else as_written[task]
        if chance < _UNINTELLIGIBLE:
            rows, label = _garble(as_written[task], lexicon, scraps, rng), "general"
            if rng.random() < 0.6:
                rows = _beside(rows[1:-1][:16], vocabulary.read(pastes.pick()), rng)
        elif chance < _GLOSSED and task.lang == "en":
            gloss = rng.choice(lexicon.glosses)
            rows = [gloss.get(row, row) for row in rows]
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


def _exam_questions(corpus: Corpus, rng: random.Random) -> list[Task]:
    """A hard exam question is reasoning, not a choice of label. So is a bare calculation."""
    tasks = []
    for outcome in corpus.outcomes:
        question = outcome.prompt.partition("\nA. ")[0]
        if outcome.domain in _CALCULATING and re.search(r"\d", question):
            tasks.append(
                Task(question if rng.random() < 0.7 else outcome.prompt, "reasoning", outcome.domain)
            )
        elif outcome.source == "mmlu_pro" and len(question) < 400:
            tasks.append(Task(outcome.prompt, "reasoning", outcome.source))
    return tasks


def _garble(rows: list[int], lexicon: Lexicon, scraps: list[int], rng: random.Random) -> list[int]:
    """What a language that the model does not know looks like: punctuation, gaps and chance matches."""
    unknown = rng.uniform(0.2, 1)

    def stranger() -> int:
        return features.UNKNOWN if rng.random() < unknown else rng.choice(scraps)

    return [stranger() if lexicon.words[row].isalpha() else row for row in rows]


def _beside(instruction: list[int], paste: list[int], rng: random.Random) -> list[int]:
    room = features.MOST_WORDS - len(instruction) - 3
    kept = paste[1:-1][:room]
    first, second = (instruction, kept) if rng.random() < 0.5 else (kept, instruction)
    return [features.EDGE, *first, features.LINE, *second, features.EDGE]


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

    def pick(self) -> str:
        return self._rng.choice(self._rng.choice([self._code, self._prose, self._prose]))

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

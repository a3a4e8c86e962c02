"""Tells a prompt's task type, difficulty and answer length. docs/classifier.md describes the model."""

import math
import re

import msgspec
import numpy as np
from numpy.typing import NDArray

from router.routing import features
from router.types import TASK_TYPES, Assessment, TaskType

Floats = NDArray[np.float32]

TYPICAL: dict[TaskType, tuple[float, int]] = {
    "research": (0.25, 800),
    "classification": (0.10, 40),
    "extraction": (0.10, 120),
    "summarization": (0.10, 200),
    "translation": (0.10, 80),
    "chat": (0.10, 180),
    "coding": (0.25, 650),
    "architecture": (0.35, 1100),
    "review": (0.30, 600),
    "reasoning": (0.25, 400),
    "writing": (0.20, 500),
    "general": (0.20, 300),
}
"""Difficulty and output tokens to start from. Assumed, since nearly all measured outcomes are exams."""
_TYPICAL = np.array([(TYPICAL[task][0], math.log(TYPICAL[task][1])) for task in TASK_TYPES], np.float32)

LIGHT_TASKS: tuple[TaskType, ...] = ("classification", "extraction", "summarization", "translation", "chat")
"""These go to the weakest engine, so they need more evidence than the others."""
_LIGHT = np.array([task in LIGHT_TASKS for task in TASK_TYPES], np.float32)
_SURE = 0.2
_SURE_OF_LIGHT, _SURE_OF_LIGHT_IF_FOREIGN = 0.5, 0.9

_WORD_COUNT = re.compile(r"\b(\d{1,2},\d{3}|\d{2,5})\+?[ -]words?\b", re.IGNORECASE)
_TOKENS_PER_WORD, _CHARACTERS_PER_TOKEN = 1.35, 4
_MOST_OUTPUT_TOKENS = 32_000


class Weights(msgspec.Struct, frozen=True):
    """The 14 columns are a score for each task type, then difficulty, then log output tokens."""

    words: str
    """One on each line."""
    units: NDArray[np.uint8]
    """(words, units): the network's hidden layer, which sees one word at a time and so is a table."""
    traits: NDArray[np.float16]
    """(words, 3): the attention that a word draws, its difficulty, and 1 if it is not common in English."""
    places: Floats
    """(2, MOST_WORDS): attention by distance from the start, and from the end."""
    output: Floats
    """(3 * units, 12)"""
    ngrams: NDArray[np.int8]
    """(2, BUCKETS, 14): for all that was read, and for its ends."""
    columns: Floats
    """(3, 14): the scale of `ngrams`, the weight of the prompt's size, and the bias."""


class Reading(msgspec.Struct, frozen=True):
    chances: Floats
    """Of each task type."""
    difficulty: float
    log_tokens: float
    foreign: float
    """The share of the attended words that are not common in English."""


class Classifier:
    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._vocabulary = features.Vocabulary(weights.words.split())

    def assess(self, text: str) -> Assessment:
        reading = self.read(text)
        task = self._choose(text, reading)
        return Assessment(task, min(1.0, max(0.0, reading.difficulty)), _output_tokens(text, task, reading))

    def read(self, text: str) -> Reading:
        # No product here is large enough for BLAS to wake its threads.
        weights = self._weights
        rows = self._vocabulary.read(text)
        ends = features.ends(rows)
        count = len(rows)

        units = weights.units.take(rows, 0)
        traits = weights.traits.take(rows, 0).astype(np.float32)
        attention = np.exp(traits[:, 0] + weights.places[0, :count] + weights.places[1, count - 1 :: -1])
        attention /= attention.sum()
        pooled = np.concatenate((units.max(0), weights.units.take(ends, 0).max(0), attention @ units))

        scale, per_size, bias = weights.columns
        sums = (self._ngrams(0, rows) + self._ngrams(1, ends)) * scale + per_size * features.size(text) + bias
        scores = pooled @ weights.output + sums[:-2]
        chances = np.exp(scores - scores.max())
        chances /= chances.sum()

        difficulty, log_tokens = (chances @ _TYPICAL + sums[-2:]).tolist()
        difficulty += float(traits[:, 1].sum()) / count
        return Reading(chances, difficulty, log_tokens, float(attention @ traits[:, 2]))

    def _choose(self, text: str, reading: Reading) -> TaskType:
        chances = reading.chances
        best = int(chances.argmax())
        if _LIGHT[best]:
            light = float(chances @ _LIGHT)
            needed = _SURE_OF_LIGHT + (_SURE_OF_LIGHT_IF_FOREIGN - _SURE_OF_LIGHT) * reading.foreign
            # Attention drifts to an English paste when the instruction beside it means nothing.
            if light >= _SURE_OF_LIGHT_IF_FOREIGN or (
                light >= needed and not self._vocabulary.misses_an_end(text)
            ):
                return TASK_TYPES[best]
            best = int((chances * (1 - _LIGHT)).argmax())
        return TASK_TYPES[best] if chances[best] >= _SURE else "general"

    def _ngrams(self, table: int, rows: list[int]) -> Floats:
        buckets = features.buckets(rows)
        total: Floats = self._weights.ngrams[table].take(buckets, 0).sum(0, np.float32)
        total *= len(buckets) ** -0.5
        return total


def _output_tokens(text: str, task: TaskType, reading: Reading) -> int:
    tokens = math.exp(reading.log_tokens)
    if task == "translation":
        tokens = max(tokens, len(text) / _CHARACTERS_PER_TOKEN)
    elif task == "writing" and (asked := _WORD_COUNT.search(text[:300]) or _WORD_COUNT.search(text[-300:])):
        tokens = int(asked[1].replace(",", "")) * _TOKENS_PER_WORD
    return max(1, min(round(tokens), _MOST_OUTPUT_TOKENS))

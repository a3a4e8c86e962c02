"""Turns a prompt into the numbers that the classifier reads. Training uses the same code."""

import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

# An instruction stands before or after what was pasted, so only the two ends of a long prompt are read.
HEAD_WORDS, TAIL_WORDS = 64, 40
END_WORDS = 10
MOST_WORDS = HEAD_WORDS + TAIL_WORDS + 3
_HEAD_CHARACTERS, _TAIL_CHARACTERS = 420, 260
_MOST_PADDING = 4096

MARKS = ("<unknown>", "<edge>", "<gap>", "<line>", "<number>")
"""The first rows of every vocabulary."""
UNKNOWN, EDGE, GAP, LINE, NUMBER = range(len(MARKS))

LONGEST_WORD = 18
LONGEST_UNSPACED_WORD = 6
_SHORTEST_STEM = 3
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Scripts in which one run of letters holds several words: Thai, Japanese, Chinese, Korean."""
_UNSPACED_RUN = re.compile(f"[{UNSPACED}]")
# Indic words are matched by range, because Python counts their vowel signs as punctuation.
_TOKEN = re.compile(rf"[{UNSPACED}]+|[\u0900-\u0963\u0970-\u0dff]+|[^\W\d_{UNSPACED}]+|\d+|\n\s*|\S")

BUCKETS = 32_749  # a prime


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).lower())


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self._rows = dict(zip(words, range(len(words)), strict=True))

    def read(self, text: str) -> list[int]:
        """The rows of the prompt's first and last words, between two `EDGE` marks."""
        if len(text) <= _HEAD_CHARACTERS + _TAIL_CHARACTERS:
            head = tail = tokenize(text.strip())
            if len(head) <= HEAD_WORDS + TAIL_WORDS:
                rows = self._look_up(head)
                if len(rows) > HEAD_WORDS + TAIL_WORDS:
                    rows[HEAD_WORDS:-TAIL_WORDS] = [GAP]
                return [EDGE, *rows, EDGE]
        else:
            head = tokenize(text[:_MOST_PADDING].lstrip()[:_HEAD_CHARACTERS])
            tail = tokenize(text[-_MOST_PADDING:].rstrip()[-_TAIL_CHARACTERS:])
        first = self._look_up(head[:HEAD_WORDS])[:HEAD_WORDS]
        last = self._look_up(tail[-TAIL_WORDS:])[-TAIL_WORDS:]
        return [EDGE, *first, GAP, *last, EDGE]

    def _look_up(self, tokens: list[str]) -> list[int]:
        rows: list[int] = []
        for token in tokens:
            if row := self._rows.get(token):
                rows.append(row)
            elif token[0] == "\n":
                rows.append(LINE)
            elif token.isdigit():
                rows.append(NUMBER)
            elif _UNSPACED_RUN.match(token):
                rows += self._split(token)
            else:
                rows.append(self._stem(token))
        return rows

    def _stem(self, word: str) -> int:
        """An unlisted word counts as its longest listed beginning."""
        for end in range(min(len(word) - 1, 10), _SHORTEST_STEM - 1, -1):
            if row := self._rows.get(word[:end]):
                return row
        return UNKNOWN

    def _split(self, run: str) -> list[int]:
        rows, start = [], 0
        while start < len(run):
            for end in range(start + LONGEST_UNSPACED_WORD, start, -1):
                if row := self._rows.get(run[start:end], UNKNOWN):
                    break
            rows.append(row)
            start = end
        return rows


def ends(rows: list[int]) -> list[int]:
    """The very first and last words, where the instruction is likeliest."""
    return rows if len(rows) <= 2 * END_WORDS else [*rows[:END_WORDS], GAP, *rows[-END_WORDS:]]


def buckets(rows: list[int]) -> list[int]:
    """Hashes each word and each pair of neighbours. Repeats count once."""
    pairs = [(first + 1) * 1_000_003 + second for first, second in pairwise(rows)]
    return list({ngram % BUCKETS for ngram in rows + pairs})


def size(text: str) -> float:
    """Longer questions are harder, up to a point: past it, the rest is pasted material."""
    return math.log1p(min(len(text), 2000))

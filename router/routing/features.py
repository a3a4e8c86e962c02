"""Turns a prompt into the numbers that the classifier reads. Training uses the same code."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from router.routing.word_index import WordIndex

# An instruction stands before or after what was pasted, so only the two ends of a long prompt are read.
HEAD_WORDS, TAIL_WORDS = 64, 40
END_WORDS = 10
MOST_WORDS = HEAD_WORDS + TAIL_WORDS + 3
_HEAD_CHARACTERS, _TAIL_CHARACTERS = 420, 260
_MOST_PADDING = 4096
_REMEMBERED_TOKENS = 4096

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
_TOKEN = re.compile(rf"[{UNSPACED}]{{1,16}}|[\u0900-\u0963\u0970-\u0dff]+|[^\W\d_{UNSPACED}]+|\d+|\n\s*|\S")

BUCKETS = 32_749  # a prime


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFC", text).lower())


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self._row = WordIndex(words).row
        self._look_up = lru_cache(_REMEMBERED_TOKENS)(self._rows_of)

    def read(self, text: str) -> list[int]:
        """The rows of the prompt's first and last words, between two `EDGE` marks."""
        if len(text) <= _HEAD_CHARACTERS + _TAIL_CHARACTERS:
            tokens = tokenize(text.strip())
        else:
            tokens = tokenize(text[:_MOST_PADDING].lstrip()[:_HEAD_CHARACTERS])
            tokens += ["<gap>", *tokenize(text[-_MOST_PADDING:].rstrip()[-_TAIL_CHARACTERS:])]
        unread = iter(tokens)
        head: list[int] = []
        for token in unread:
            head += self._look_up(token)
            if len(head) >= HEAD_WORDS:
                break
        tail: list[int] = []
        for token in reversed(list(unread)):
            tail[:0] = self._look_up(token)
            if len(tail) > TAIL_WORDS:
                tail[:-TAIL_WORDS] = [GAP]
                break
        return [EDGE, *head[:HEAD_WORDS], *tail, EDGE]

    def misses_an_end(self, text: str) -> bool:
        """Whether most of the opening or closing words are unlisted, and so were read by guesswork."""
        opening = text[:_MOST_PADDING].lstrip()[:60].partition("\n")[0]
        closing = text[-_MOST_PADDING:].rstrip()[-60:].rpartition("\n")[2]
        for line in (opening, closing):
            words = [token for token in tokenize(line) if token.isalpha() and not _UNSPACED_RUN.match(token)]
            if sum(not self._row(word) for word in words) > max(2, len(words) / 2):
                return True
        return False

    def _rows_of(self, token: str) -> list[int]:
        if row := self._row(token):
            return [row]
        if token[0] == "\n":
            return [LINE]
        if token.isdigit():
            return [NUMBER]
        return self._split(token) if _UNSPACED_RUN.match(token) else [self._stem(token)]

    def _stem(self, word: str) -> int:
        """An unlisted word counts as its longest listed beginning."""
        for end in range(min(len(word) - 1, 10), _SHORTEST_STEM - 1, -1):
            if row := self._row(word[:end]):
                return row
        return UNKNOWN

    def _split(self, run: str) -> list[int]:
        rows, start = [], 0
        while start < len(run):
            for end in range(min(start + LONGEST_UNSPACED_WORD, len(run)), start, -1):
                if row := self._row(run[start:end]):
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
    """Longer questions are harder, within bounds: a terse one can be hard, and a huge one is pasted."""
    return math.log(80 + min(len(text), 2000))

"""Turns a prompt into the numbers that the classifier reads. Training uses the same code."""

import math
import re
import unicodedata

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

# An instruction stands before or after what was pasted, so only the two ends of a long prompt are read.
HEAD_TOKENS, TAIL_TOKENS = 72, 48
END_CHARACTERS = 480
STEM_LETTERS = 5
BUCKET_BITS = 16

# Chinese, Japanese and Korean are read a character at a time; Indic and Thai words include their vowel marks.
_SYLLABLES = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_TOKEN = re.compile(rf"[\u0900-\u0e7f]+|[^\W\d_{_SYLLABLES}]+|\d+|\n|\S")
_BLANKS = re.compile(r"\s*\n\s*")
_GOLDEN = np.uint32(0x9E3779B1)  # Fibonacci hashing: multiply, then keep the top bits

Hashes = NDArray[np.uint32]


class Features(msgspec.Struct, frozen=True):
    tokens: list[str]
    words: Hashes
    stems: Hashes
    length: float


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).lower())


def read(text: str) -> Features:
    tokens = ["\n", *tokenize(text[:END_CHARACTERS])[:HEAD_TOKENS]]
    words = np.array([xxh32_intdigest(token.encode(errors="replace")) for token in tokens], np.uint32)
    return Features(tokens, words, words, math.log1p(len(text)))


def buckets(features: Features) -> Hashes:
    words = features.words
    return (np.concatenate((words, words[:-1] * _GOLDEN + words[1:])) * _GOLDEN) >> (32 - BUCKET_BITS)

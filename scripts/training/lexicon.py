"""Chooses the vocabulary, and distils one vector for each word from a multilingual sentence model."""

import json
import re
import unicodedata
from collections import Counter
from itertools import groupby

import msgspec
import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from router.routing import features
from router.routing.classifier import Floats
from training.corpus import OWN, Corpus

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
WORDS = 78_000
DIMENSIONS = 192
COMMON_WORDS = 6000
"""So many of the commonest words get synonyms and translations."""

# The model's tokenizer knows more scripts than the model was taught. Words in those are better left unknown.
_SCRIPTS = ("LATIN", "CYRILLIC", "GREEK", "ARABIC", "HEBREW", "DEVANAGARI", "THAI")
_SCRIPTS += ("CJK", "HIRAGANA", "KATAKANA", "HANGUL")  # fmt: skip
_UNSPACED = re.compile(f"[{features.UNSPACED}]")


class Lexicon(msgspec.Struct, frozen=True):
    words: list[str]
    """Commonest first, after the marks."""
    vectors: Floats
    foreign: Floats
    """1 for a word that is not common in the public prompts, which are nearly all English."""
    neighbours: torch.Tensor
    """The rows nearest in meaning to each common word, in any language."""
    glosses: list[dict[int, int]]
    """Rough word-for-word translations of the common words, each into one script."""


def build_lexicon(corpus: Corpus) -> Lexicon:
    public: Counter[str] = Counter()
    own: Counter[str] = Counter()
    for row in (*corpus.tasks, *corpus.outcomes):
        if row.source != "ntrex":  # news in many languages
            (own if row.source == OWN else public).update(sorted(set(features.tokenize(row.prompt))))
    counts = public + own
    used = [
        word
        for word, count in counts.most_common()
        if (count >= 4 or word in own) and not _UNSPACED.match(word)
    ]
    words = [word for word in dict.fromkeys(used + _model_words()) if _is_word(word)][:WORDS]
    vectors = _reduce(embed(words), np.array([counts[word] ** 0.5 + 0.1 for word in words], np.float32))

    marks = len(features.MARKS)
    vectors = np.vstack([np.zeros((marks, DIMENSIONS), np.float32), vectors])
    foreign = np.array([0] * marks + [public[word] < 4 or not word.isascii() for word in words], np.float32)
    foreign[features.UNKNOWN] = 1
    words = [*features.MARKS, *words]
    neighbours = _nearest(vectors, list(range(len(words))), 25)[:, 1:]
    return Lexicon(words, vectors, foreign, neighbours, _glosses(words, vectors, foreign))


def embed(words: list[str]) -> Floats:
    """Each word's vector is that of the sentence which holds it alone."""
    model = AutoModel.from_pretrained(MODEL).eval()
    pieces = AutoTokenizer.from_pretrained(MODEL)(words)["input_ids"]
    vectors = np.empty((len(words), model.config.hidden_size), np.float32)
    by_length = sorted(range(len(words)), key=lambda row: len(pieces[row]))
    with torch.inference_mode():
        for _, rows in groupby(by_length, key=lambda row: len(pieces[row])):
            for batch in torch.tensor(list(rows)).split(256):
                states = model(torch.tensor([pieces[row] for row in batch])).last_hidden_state
                vectors[batch.numpy()] = states.mean(1).numpy()
    return vectors


def _model_words() -> list[str]:
    """The tokenizer's pieces that can begin a word, commonest first."""
    pieces = json.loads(AutoTokenizer.from_pretrained(MODEL).backend_tokenizer.to_str())["model"]["vocab"]
    return [
        piece.lstrip("▁").lower()
        for piece, _ in sorted(pieces, key=lambda entry: -entry[1])
        if piece[0] == "▁" or len(piece) == 1 or _UNSPACED.match(piece)
    ]


def _is_word(word: str) -> bool:
    longest = features.LONGEST_UNSPACED_WORD if _UNSPACED.match(word) else features.LONGEST_WORD
    if features.tokenize(word) != [word] or word.isdigit() or word.isspace() or len(word) > longest:
        return False
    is_sign = unicodedata.category(word[0]).startswith(("P", "Sm", "Sc"))
    return word.isascii() or is_sign or unicodedata.name(word[0], "").startswith(_SCRIPTS)


def _reduce(vectors: Floats, importance: Floats) -> Floats:
    """Keeps the principal components, and evens out the vectors' lengths by half."""
    importance = importance / importance.sum()
    centred = vectors - importance @ vectors
    _, axes = np.linalg.eigh((centred.T * importance) @ centred)
    reduced: Floats = centred @ axes[:, ::-1][:, :DIMENSIONS]
    reduced /= np.linalg.norm(reduced, axis=1, keepdims=True) ** 0.5
    return reduced / reduced[:COMMON_WORDS].std()


def _glosses(words: list[str], vectors: Floats, foreign: Floats) -> list[dict[int, int]]:
    scripts = [unicodedata.name(word[0], "") if foreign[row] else "" for row, word in enumerate(words)]
    glosses = []
    for script, count in {"LATIN": 3, "CYRILLIC": 3, "CJK": 3, "ARABIC": 1, "HANGUL": 1}.items():
        candidates = [row for row, name in enumerate(scripts) if name.startswith(script)]
        for rows in _nearest(vectors, candidates, count).T.tolist():
            glosses.append({row: match for row, match in enumerate(rows) if words[row].isalpha()})
    return glosses


def _nearest(vectors: Floats, candidates: list[int], count: int) -> torch.Tensor:
    """For each common word, the candidates nearest in meaning."""
    unit = torch.nn.functional.normalize(torch.from_numpy(vectors))
    among = unit[candidates].T
    best = torch.cat([(rows @ among).topk(count).indices for rows in unit[:COMMON_WORDS].split(500)])
    return torch.tensor(candidates)[best]

"""Finds a word's row. A dict of the classifier's words would take an eighth of the proxy's memory."""

from collections.abc import Sequence

import numpy as np

_BINS = 2**16


class WordIndex:
    """Keeps only each word's hash, sorted into bins that hold about one."""

    def __init__(self, words: Sequence[str]) -> None:
        hashes = np.fromiter(map(hash, words), np.int64, len(words))
        bins = (hashes % _BINS).astype(np.uint16)
        rows = bins.argsort(kind="stable").astype(np.int32)
        starts = np.concatenate(([0], np.bincount(bins, minlength=_BINS).cumsum()), dtype=np.int32)
        # A memoryview gives plain integers, several times faster than an array does.
        self._hashes, self._rows, self._starts = hashes[rows].data, rows.data, starts.data

    def row(self, word: str) -> int:
        """0 for a word that is not listed."""
        wanted = hash(word)
        place, end = self._starts[wanted % _BINS], self._starts[wanted % _BINS + 1]
        while place < end:
            if self._hashes[place] == wanted:
                return self._rows[place]
            place += 1
        return 0

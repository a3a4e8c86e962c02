"""Tells a prompt's task type, difficulty and answer length."""

import math

import numpy as np
from numpy.typing import NDArray

from router.routing import features
from router.types import TASK_TYPES, Assessment


class Classifier:
    def __init__(self, ngrams: NDArray[np.float32]) -> None:
        self._ngrams = ngrams

    def assess(self, text: str) -> Assessment:
        rows = features.buckets(features.read(text))
        *scores, gain, length = (self._ngrams[rows].sum(0) / math.sqrt(len(rows)) + self._ngrams[0]).tolist()
        best = max(scores)
        task = TASK_TYPES[scores.index(best)] if best > -0.4 and text.strip() else "general"
        return Assessment(task, min(1.0, max(0.0, gain)), round(math.exp(length)))

"""Linear models on hashed words and word pairs. They remember exact wording, which word vectors blur."""

from collections.abc import Callable

import numpy as np
from scipy import sparse, special

from router.routing import features
from router.routing.classifier import Floats
from router.types import TASK_TYPES
from training.lessons import Lessons

_BATCH = 1000


def ngram_matrix(prompts: list[list[int]]) -> sparse.csr_array:
    """A line for each prompt, laid out as `Weights.ngrams` is."""
    return sparse.hstack([_block(prompts), _block([features.ends(rows) for rows in prompts])], format="csr")


def fit_task_scores(lessons: Lessons) -> Floats:
    wanted = np.eye(len(TASK_TYPES), dtype=np.float32)[lessons.labels]
    return descend(
        ngram_matrix(lessons.rows),
        lambda scores, lines: special.softmax(scores, axis=1) - wanted[lines],
        columns=len(TASK_TYPES),
        rate=0.5,
        passes=1,
    )


def descend(
    matrix: sparse.csr_array,
    slope: Callable[[Floats, slice], Floats],
    *,
    columns: int,
    rate: float,
    passes: int,
    damping: float = 0.1,
) -> Floats:
    """Adagrad over shuffled lines. `slope` gives the loss's derivative at some lines' predictions."""
    weights = np.zeros((matrix.shape[1], columns), np.float32)
    history = weights + damping
    for start in [*range(0, matrix.shape[0], _BATCH)] * passes:
        lines = slice(start, start + _BATCH)
        batch = matrix[lines]
        gradient = batch.T @ slope(batch @ weights, lines)
        history += gradient**2
        weights -= rate * gradient / np.sqrt(history)
    return weights


def _block(prompts: list[list[int]]) -> sparse.csr_array:
    buckets = [np.array(features.buckets(rows), np.int32) for rows in prompts]
    counts = np.array([len(each) for each in buckets])
    values = np.repeat(counts**-0.5, counts).astype(np.float32)
    return sparse.csr_array(
        (values, np.concatenate(buckets), np.r_[0, counts.cumsum()]), shape=(len(prompts), features.BUCKETS)
    )

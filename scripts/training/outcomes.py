"""Learns how difficulty and answer length depart from what is typical of a prompt's task type."""

import random

import msgspec
import numpy as np

from router.routing import features
from router.routing.classifier import Classifier, Floats
from training.corpus import OWN, Corpus, Outcome
from training.lexicon import Lexicon
from training.linear import descend, ngram_matrix

_RIDGE = 0.1
_DAMPING = 300
"""Keeps rare n-grams, which are mostly noise, near zero."""


class Corrections(msgspec.Struct, frozen=True):
    word_difficulty: Floats
    per_size: float
    bias: float
    ngrams: Floats
    """Two columns: difficulty, and log output tokens."""


def fit_corrections(corpus: Corpus, lexicon: Lexicon, typical: Classifier) -> Corrections:
    """`typical` knows task types only."""
    vocabulary = features.Vocabulary(lexicon.words)
    outcomes = corpus.outcomes
    measured = {outcome.prompt for outcome in outcomes}
    # Prompts with no outcome hold the corrections at zero, so that they apply to exam questions alone.
    unmeasured = [task.prompt for task in corpus.tasks if task.prompt not in measured]
    unmeasured += [task.prompt for task in corpus.tasks if task.source == OWN]  # twice: nearest to real use
    prompts = [outcome.prompt for outcome in outcomes] + unmeasured
    rows = [vocabulary.read(prompt) for prompt in prompts]
    readings = [typical.read(outcome.prompt) for outcome in outcomes]
    count = len(outcomes)

    facts = np.array(
        [
            np.append(lexicon.vectors[each].mean(0), features.size(prompt))
            for each, prompt in zip(rows, prompts, strict=True)
        ]
    )
    trend = _fit_trend(facts[:count], outcomes)
    bias = -float((facts[count:] @ trend).mean())

    expected = np.array([reading.difficulty for reading in readings]) + facts[:count] @ trend + bias
    gains, ratios = np.zeros((len(prompts), 1), np.float32), np.ones((len(prompts), 1), np.float32)
    gains[:count, 0] = [outcome.gain for outcome in outcomes] - expected
    ratios[:count, 0] = [outcome.output_tokens for outcome in outcomes] / np.exp(
        [reading.log_tokens for reading in readings]
    )
    order = random.Random(0).sample(range(len(prompts)), len(prompts))
    matrix, gains, ratios = ngram_matrix(rows)[order], gains[order], ratios[order]
    difficulty = descend(
        matrix, lambda guess, lines: guess - gains[lines], columns=1, rate=0.07, passes=3, damping=_DAMPING
    )
    # Gamma regression aims at the mean length, which is what costs money; squared logs would give the median.
    length = descend(
        matrix,
        lambda guess, lines: (1 - ratios[lines] * np.exp(-guess)).clip(min=-8),
        columns=1,
        rate=0.6,
        passes=4,
        damping=_DAMPING,
    )
    return Corrections(lexicon.vectors @ trend[:-1], float(trend[-1]), bias, np.hstack([difficulty, length]))


def _fit_trend(facts: Floats, outcomes: list[Outcome]) -> Floats:
    """Ridge regression within sources: what sets a source apart is worth nothing on other prompts."""
    # The weak model's failure is the steadier half of the gain, so it counts double; 0.4 restores the scale.
    target = np.array([outcome.gain - outcome.weak_score for outcome in outcomes]) * 0.4
    facts, shares = facts.copy(), np.empty(len(outcomes))
    sources = np.array([outcome.source for outcome in outcomes])
    for source in np.unique(sources):
        members = sources == source
        facts[members] -= facts[members].mean(0)
        shares[members] = members.sum() ** -0.5
    weighted = facts.T * shares / shares.sum()
    trend = np.linalg.solve(weighted @ facts + _RIDGE * np.eye(facts.shape[1]), weighted @ target)
    return trend.astype(np.float32)

"""Trains the parts and joins them into the weights that ship."""

import numpy as np

from router.routing import features
from router.routing.classifier import Classifier, Floats, Weights
from training.corpus import Corpus
from training.lessons import draw_lessons
from training.lexicon import Lexicon
from training.linear import fit_task_scores
from training.network import Tables, fit_network
from training.outcomes import Corrections, fit_corrections

# The two are trained apart and err differently, so their blend beats either.
_NETWORK_SHARE, _NGRAM_SHARE = 0.7, 0.5


def train(corpus: Corpus, lexicon: Lexicon) -> Weights:
    lessons = draw_lessons(corpus, lexicon)
    tables, scores = fit_network(lessons, lexicon), fit_task_scores(lessons)
    none = Corrections(np.zeros_like(tables.attention), 0, 0, np.zeros((len(scores), 2), np.float32))
    corrections = fit_corrections(corpus, lexicon, Classifier(_join(lexicon, tables, scores, none)))
    return _join(lexicon, tables, scores, corrections)


def _join(lexicon: Lexicon, tables: Tables, scores: Floats, corrections: Corrections) -> Weights:
    ngrams = np.hstack([scores * _NGRAM_SHARE, corrections.ngrams])
    scale = np.abs(ngrams).max(0).clip(min=1e-6) / 127
    per_size = [*np.zeros_like(tables.bias), corrections.per_size, 0]
    bias = [*tables.bias * _NETWORK_SHARE, corrections.bias, 0]
    return Weights(
        words="\n".join(lexicon.words) + "\n",
        units=tables.units,
        traits=np.column_stack([tables.attention, corrections.word_difficulty, lexicon.foreign]).astype(
            np.float16
        ),
        places=tables.places,
        output=tables.output * _NETWORK_SHARE,
        ngrams=(ngrams / scale).round().astype(np.int8).reshape(2, features.BUCKETS, -1),
        columns=np.array([scale, per_size, bias], np.float32),
    )

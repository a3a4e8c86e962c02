"""The network that tells task types from word vectors. It carries over to new wording and other languages."""

import math
import random

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from router.routing import features
from router.routing.classifier import Floats
from router.types import TASK_TYPES
from training.lessons import Lessons
from training.lexicon import COMMON_WORDS, DIMENSIONS, Lexicon

UNITS = 96
_TUNED_WORDS = 2000
_BATCH, _RATE = 64, 0.008
_NOISE, _DROPPED_WORDS, _SWAPPED_WORDS, _DROPOUT = 0.4, 0.1, 0.2, 0.2
_PLACES = torch.tensor([int(2 * math.log2(place + 1)) for place in range(features.MOST_WORDS)])


class Tables(msgspec.Struct, frozen=True):
    units: NDArray[np.uint8]
    attention: Floats
    places: Floats
    output: Floats
    bias: Floats


class _Network(nn.Module):
    """`Classifier.read` does the same from the tables."""

    def __init__(self, lexicon: Lexicon) -> None:
        super().__init__()
        self.vectors = torch.from_numpy(lexicon.vectors)
        self.noise = torch.randn(8192, DIMENSIONS) * _NOISE
        self.tuning = nn.Embedding(_TUNED_WORDS + 1, DIMENSIONS, padding_idx=_TUNED_WORDS)
        self.tuning.weight.data[len(features.MARKS) :] = 0
        self.hidden = nn.Linear(DIMENSIONS, UNITS)
        self.attention = nn.Linear(UNITS, 1, bias=False)
        self.places = nn.Parameter(torch.zeros(2, int(_PLACES[-1]) + 1))
        self.output = nn.Linear(3 * UNITS, len(TASK_TYPES))

    def units(self, rows: Tensor) -> Tensor:
        vectors = functional.embedding(rows, self.vectors) + 0.2 * self.tuning(rows.clamp(max=_TUNED_WORDS))
        if self.training:
            vectors = vectors + functional.embedding(torch.randint(len(self.noise), rows.shape), self.noise)
        return functional.relu(self.hidden(vectors))

    def forward(self, rows: Tensor, counts: Tensor) -> Tensor:
        from_start = torch.arange(rows.shape[1])
        from_end = counts[:, None] - 1 - from_start
        kept = (from_end >= 0) & (torch.rand(rows.shape) > _DROPPED_WORDS)
        units = self.units(rows) * kept[..., None]
        at_ends = (from_start < features.END_WORDS) | (from_end < features.END_WORDS)
        places = self.place_scores()
        scores = self.attention(units)[..., 0] + places[0, from_start] + places[1, from_end.clamp(min=0)]
        attended = (scores.masked_fill(~kept, -1e4).softmax(1)[:, None] @ units)[:, 0]
        pooled = torch.cat([units.max(1).values, (units * at_ends[..., None]).max(1).values, attended], 1)
        logits: Tensor = self.output(functional.dropout(pooled, _DROPOUT))
        return logits

    def place_scores(self) -> Tensor:
        return 3 * self.places[:, _PLACES]


def fit_network(lessons: Lessons, lexicon: Lexicon) -> Tables:
    torch.manual_seed(0)
    network = _Network(lexicon)
    batches = _batches(lessons)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, len(batches), pct_start=0.1)
    for batch in batches:
        counts = [len(lessons.rows[index]) for index in batch]
        rows = np.zeros((len(batch), max(counts)), np.int64)
        for line, index in zip(rows, batch, strict=True):
            line[: len(lessons.rows[index])] = lessons.rows[index]
        logits = network(_swap_words(torch.from_numpy(rows), lexicon), torch.tensor(counts))
        labels = torch.tensor([lessons.labels[index] for index in batch])
        optimizer.zero_grad()
        torch.autograd.backward(functional.cross_entropy(logits, labels, label_smoothing=0.05))
        optimizer.step()
        schedule.step()
    with torch.no_grad():
        return _tabulate(network.eval())


def _batches(lessons: Lessons) -> list[list[int]]:
    """Prompts of like length go together, to spare padding."""
    rng = random.Random(0)
    indices = range(len(lessons.rows))
    batches = []
    for start in indices[::1024]:
        pool = sorted(indices[start : start + 1024], key=lambda index: len(lessons.rows[index]))
        group = [pool[first : first + _BATCH] for first in range(0, len(pool), _BATCH)]
        batches += rng.sample(group, len(group))
    return batches


def _swap_words(rows: Tensor, lexicon: Lexicon) -> Tensor:
    """Replaces some words by synonyms and translations."""
    chosen = torch.rand(rows.shape) < 2 * _SWAPPED_WORDS * torch.rand(len(rows), 1)
    chosen &= (rows >= len(features.MARKS)) & (rows < COMMON_WORDS)
    which = torch.randint(lexicon.neighbours.shape[1], rows.shape)
    return torch.where(chosen, lexicon.neighbours[rows.clamp(max=COMMON_WORDS - 1), which], rows)


def _tabulate(network: _Network) -> Tables:
    units = network.units(torch.arange(len(network.vectors)))
    step = units.max(0).values.clamp(min=1e-6) / 63  # finer steps gain nothing, and compress worse
    return Tables(
        units=(units / step).round().to(torch.uint8).numpy(),
        attention=network.attention(units)[:, 0].clamp(-30, 30).numpy(),
        places=network.place_scores().numpy(),
        output=(network.output.weight * step.repeat(3)).T.numpy(),
        bias=network.output.bias.detach().numpy(),
    )

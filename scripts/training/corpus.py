"""Reads the training data: a folder of public prompts, and the project's own."""

import gzip
import zlib
from pathlib import Path

import msgspec

from router.types import TaskType

OWN_FOLDER = Path(__file__).parents[2] / "data" / "prompts"
OWN = "own"


class Task(msgspec.Struct, frozen=True):
    prompt: str
    task: TaskType
    source: str = OWN
    lang: str = "en"


class Outcome(msgspec.Struct, frozen=True):
    """A prompt that a weak and a strong model both answered."""

    id: str
    source: str
    domain: str
    prompt: str
    weak_score: float
    strong_score: float
    input_tokens: int
    output_tokens: int
    strong_cost: float

    @property
    def gain(self) -> float:
        return self.strong_score - self.weak_score


class Corpus(msgspec.Struct, frozen=True):
    tasks: list[Task]
    outcomes: list[Outcome]


def read_corpus(folder: Path) -> Corpus:
    tasks = _read(folder / "tasks.jsonl.gz", Task)
    for path in sorted(OWN_FOLDER.glob("*.jsonl")):
        tasks += _read(path, Task)
    return Corpus(tasks, _read(folder / "outcomes.jsonl.gz", Outcome))


def fold_of(prompt: str, folds: int) -> int:
    """Goes by the text, so that a prompt in both files is never on both sides of a split."""
    return zlib.crc32(prompt.encode()) % folds


def _read[Row](path: Path, row: type[Row]) -> list[Row]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    try:
        return msgspec.json.Decoder(row).decode_lines(content)
    except msgspec.DecodeError as error:
        raise SystemExit(f"{path}: {error}. data/README.md describes the rows.") from error

"""Measures the classifier on prompts that it was not trained on, beside litellm's rules."""

import runpy
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from router.routing.classifier import LIGHT_TASKS, Classifier
from router.types import Assessment
from training.corpus import OWN, Corpus, Outcome, Task, fold_of
from training.lexicon import Lexicon
from training.model import train

FOLDS = 3
# Sources that share prompts leave together, and those that teach the same task type leave apart.
ROUNDS = (
    {"llmrouter", "gsm8k", "mbpp", "natural_qa", "logicgrid", "expertqa", "sni_descriptions"},
    {"mmlu", "dolly", "humanevalpack", "scholarqa"},
    {"mmlu_pro", "cruxeval", "arena_hard_v2", "ntrex", "p3", "scitldr", "system_design_primer"},
)
_MOST_PER_SOURCE = 200
_INPUT_PRICE, _OUTPUT_PRICE = 3, 15

Row = Task | Outcome
Predictions = dict[Row, Assessment]


def predict_unseen_prompts(corpus: Corpus, lexicon: Lexicon) -> Predictions:
    predictions: Predictions = {}
    for fold in range(FOLDS):
        unseen = [row for row in _rows(corpus) if fold_of(row.prompt, FOLDS) == fold]
        predictions |= _predict(corpus, lexicon, unseen)
    return predictions


def predict_unseen_sources(corpus: Corpus, lexicon: Lexicon) -> Predictions:
    predictions: Predictions = {}
    for sources in ROUNDS:
        predictions |= _predict(corpus, lexicon, [row for row in _rows(corpus) if row.source in sources])
    return predictions


def write_outcome_predictions(corpus: Corpus, predictions: Predictions, path: Path) -> None:
    lines = [{"id": row.id, **msgspec.structs.asdict(predictions[row])} for row in corpus.outcomes]
    path.write_bytes(msgspec.json.Encoder().encode_lines(lines))


def report(corpus: Corpus, predictions: Predictions, folder: Path) -> Iterator[str]:
    """The data folder's own `score.py` defines the figures."""
    score = runpy.run_path(str(folder / "score.py"))
    public = [task for task in corpus.tasks if task.source != OWN]
    own = [task for task in corpus.tasks if task.source == OWN and task in predictions]
    for title, tasks in {
        "Public prompts": public,
        f"Public prompts, at most {_MOST_PER_SOURCE} of a type from each source": _balanced(public),
        "Our prompts in English": [task for task in own if task.lang == "en"],
        "Our prompts in other languages": [task for task in own if task.lang != "en"],
    }.items():
        if tasks:
            gold = [{"id": n, "source": task.source, "task": task.task} for n, task in enumerate(tasks)]
            guesses = [{"id": n, "task": predictions[task].task_type} for n, task in enumerate(tasks)]
            table = score["format_table"](score["score_tasks"](gold, guesses))
            yield f"{title}\n{table}\n{_mishaps(tasks, predictions)}\n"

    gold = [msgspec.structs.asdict(outcome) for outcome in corpus.outcomes]
    guesses = [
        {
            "id": outcome.id,
            "score": predictions[outcome].difficulty,
            "cost": outcome.input_tokens * _INPUT_PRICE
            + predictions[outcome].expected_output_tokens * _OUTPUT_PRICE,
        }
        for outcome in corpus.outcomes
    ]
    figures = score["score_outcomes"](gold, guesses)
    wanted = {source: {key: row[key] for key in ("apgr", "usd_gain25")} for source, row in figures.items()}
    yield f"Difficulty\n{score['format_table'](wanted)}\n"


def timings(corpus: Corpus, assess: Callable[[str], Assessment]) -> Iterator[str]:
    prompts = [task.prompt for task in corpus.tasks]
    for title, texts in {
        "up to 100 characters": [prompt for prompt in prompts if len(prompt) <= 100],
        "every labelled prompt": prompts,
        "100,000 characters": [(prompt * (100_000 // len(prompt) + 1))[:100_000] for prompt in prompts[::40]],
    }.items():
        times = []
        for text in texts:
            start = time.thread_time()
            assess(text)
            times.append((time.thread_time() - start) * 1000)
        centiles = statistics.quantiles(times, n=100)
        yield f"CPU time, {title}: median {centiles[49]:.3f} ms, 99th percentile {centiles[98]:.3f} ms"


def _rows(corpus: Corpus) -> list[Row]:
    return [*corpus.tasks, *corpus.outcomes]


def _predict(corpus: Corpus, lexicon: Lexicon, unseen: list[Row]) -> Predictions:
    hidden = {row.prompt for row in unseen}
    seen = Corpus(
        [task for task in corpus.tasks if task.prompt not in hidden],
        [outcome for outcome in corpus.outcomes if outcome.prompt not in hidden],
    )
    classifier = Classifier(train(seen, lexicon))
    return {row: classifier.assess(row.prompt) for row in unseen}


def _balanced(tasks: list[Task]) -> list[Task]:
    groups = defaultdict(list)
    for task in sorted(tasks, key=lambda task: fold_of(task.prompt, 1 << 32)):
        groups[task.source, task.task].append(task)
    return [task for group in groups.values() for task in group[:_MOST_PER_SOURCE]]


def _mishaps(tasks: list[Task], predictions: Predictions) -> str:
    unsure = statistics.mean(predictions[task].task_type == "general" for task in tasks)
    demanding = [task for task in tasks if task.task not in (*LIGHT_TASKS, "general")]
    slighted = statistics.mean(predictions[task].task_type in LIGHT_TASKS for task in demanding)
    return f"Called general: {unsure:.1%}. Demanding prompts given a light type: {slighted:.1%}."

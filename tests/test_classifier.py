"""The shipped weights, on prompts that they were not trained on."""

import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from router.config.weights import FOLDER, load_classifier
from router.routing import features
from router.routing.classifier import LIGHT_TASKS
from router.types import TASK_TYPES

PROSE = (
    "The council met on Tuesday to discuss the harbour wall, crumbling since the winter storms. "
    "Residents said that repairs were overdue, and the treasurer warned that the reserve was too small. "
) * 200
CODE = (
    "def total(items):\n    n = 0\n    for item in items:\n        n += item.price\n    return n\n\n"
) * 200
LOG = "12:00:01 INFO worker-3 fetched 120 rows in 14 ms\n12:00:02 WARN pool nearly full (19/20)\n" * 200


def assess(text):
    return load_classifier().assess(text)


@pytest.mark.parametrize(
    ("prompt", "task"),
    [
        ("research AI safety", "research"),
        ("complex architecture design", "architecture"),
        ("classify sentiment", "classification"),
        ("pull every invoice number out of this email", "extraction"),
        ("give me a short summary of the meeting notes", "summarization"),
        ("translate to French: the lift is out of order", "translation"),
        ("good evening! how was your weekend?", "chat"),
        ("implement a rate limiter in Go", "coding"),
        ("review this pull request for race conditions", "review"),
        ("A tank fills in 6 hours and drains in 9. How long does it take with both taps open?", "reasoning"),
        ("write a haiku about a lighthouse", "writing"),
        ("设计一个支持千万用户的支付系统", "architecture"),
        ("Escribe un poema sobre un faro abandonado", "writing"),
        ("Переведи на английский: лифт не работает", "translation"),
    ],
)
def test_a_plain_request_gets_its_task_type(prompt, task):
    assert assess(prompt).task_type == task


@pytest.mark.parametrize("layout", ["{instruction}\n\n{paste}", "{paste}\n\n{instruction}"])
@pytest.mark.parametrize(
    ("instruction", "paste", "task"),
    [
        ("Summarize this.", PROSE, "summarization"),
        ("Translate the text into German.", PROSE, "translation"),
        ("List every person and date mentioned.", PROSE, "extraction"),
        ("Rewrite this as a poem.", PROSE, "writing"),
        ("Find the bug in this code.", CODE, "review"),
        ("Port this to Rust", CODE, "coding"),
        ("Why does the service keep crashing?", LOG, "review"),
    ],
    ids=lambda value: value[:20],
)
def test_the_instruction_decides_on_either_side_of_a_long_paste(layout, instruction, paste, task):
    assert assess(layout.format(instruction=instruction, paste=paste)).task_type == task


@pytest.mark.parametrize(
    "prompt",
    [
        "Buni mfumo wa malipo unaoweza kuhudumia watumiaji milioni kumi.",
        "ለአስር ሚሊዮን ተጠቃሚዎች የክፍያ ስርዓት ንድፍ አዘጋጅ።",
        "ஒரு கோடி பயனர்களுக்கான கட்டண அமைப்பை வடிவமைக்கவும்.",
        "Profwch fod nifer anfeidrol o rifau cysefin.",
        "Frogatu zenbaki lehenak infinituak direla.",
        "Miért omlik össze a programom, amikor két szál ugyanabba a listába ír?",
        "Kungani uhlelo lwami luphahlazeka njalo uma ngiluqala?",
        "დაამტკიცე, რომ მარტივი რიცხვები უსასრულოა.",
        "Naqshadee nidaam lacag bixin oo u adeegi kara toban milyan oo qof.",
    ],
)
@pytest.mark.parametrize("paste", ["", CODE, LOG, PROSE], ids=["alone", "code", "log", "prose"])
def test_a_demanding_request_in_an_unfamiliar_language_gets_no_light_type(prompt, paste):
    assert assess(f"{prompt}\n\n{paste}").task_type not in LIGHT_TASKS
    assert assess(f"{paste}\n\n{prompt}").task_type not in LIGHT_TASKS


@pytest.mark.parametrize("prompt", ["", " \n\t", "zxqv wkjh qqpf"])
def test_a_prompt_that_says_nothing_is_general(prompt):
    assert assess(prompt).task_type == "general"


def test_letter_case_padding_and_accent_encoding_leave_the_task_type_alone():
    prompt = "Écris un poème sur la mer en été"
    spellings = [prompt, prompt.upper(), f"{' ' * 2000}{prompt}\r\n", unicodedata.normalize("NFD", prompt)]
    assert {assess(spelling).task_type for spelling in spellings} == {"writing"}


def test_a_design_is_harder_and_longer_than_a_label():
    design, label = assess("design a multi-region billing system"), assess("spam or not: you won a cruise")
    assert design.difficulty > label.difficulty
    assert design.expected_output_tokens > 5 * label.expected_output_tokens


def test_expected_length_follows_a_word_count_and_the_text_to_translate():
    assert 2000 < assess("Write a 2,000-word essay about Rome").expected_output_tokens < 3500
    assert assess(f"Translate into German:\n{PROSE}").expected_output_tokens > len(PROSE) / 5


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=())), st.integers(1, 300))
def test_any_text_gets_an_assessment_within_bounds(text, repeats):
    assessment = assess(text * repeats)
    assert assessment.task_type in TASK_TYPES
    assert 0 <= assessment.difficulty <= 1
    assert assessment.expected_output_tokens >= 1


@pytest.mark.parametrize("piece", ["word ", "鼹", "!", "1\n"])
def test_only_the_ends_of_a_huge_prompt_are_read(piece):
    vocabulary = features.Vocabulary([*features.MARKS, "first", "last"])
    rows = vocabulary.read(f"first {piece * 1_000_000} last")
    assert len(rows) <= features.MOST_WORDS
    assert (rows[1], rows[-2]) == (len(features.MARKS), len(features.MARKS) + 1)


def test_the_weights_fit_in_ten_megabytes_and_carry_their_credits():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) <= 10_000_000
    assert "CC BY-SA" in (FOLDER / "CREDITS.md").read_text("utf-8")


def test_our_training_prompts_cover_every_type_and_none_repeats():
    paths = (Path(__file__).parents[1] / "data" / "prompts").glob("*.jsonl")
    rows = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
    assert {row["task"] for row in rows} == set(TASK_TYPES)
    assert len({row["prompt"] for row in rows}) == len(rows)

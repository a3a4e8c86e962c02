"""Reading a YAML or JSON file that a person typed, with errors that name the file, the line and the key."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import NoReturn

import yaml

from router.errors import SettingsError

MOST_BYTES = 1024 * 1024
MOST_DEPTH = 50


def normal(word: str) -> str:
    return re.sub(r"[-\s]+", "_", word.strip().lower())


def suggestion(word: str, known: Iterable[str]) -> str:
    spellings = {name.lower(): name for name in known}
    if close := get_close_matches(word.lower()[:80], spellings, n=1):
        return f"did you mean {spellings[close[0]]!r}?"
    return f"use one of: {', '.join(spellings.values())}"


def one_of[Word: str](words: Collection[Word]) -> Callable[[str], Word]:
    def parse(text: str) -> Word:
        for word in words:
            if word == normal(text):
                return word
        raise ValueError(f"{text[:80]!r} is not known; {suggestion(text, words)}")

    return parse


def parse_flag(text: str) -> bool:
    word = one_of(("true", "false", "yes", "no", "on", "off", "1", "0"))(text)
    return word in ("true", "yes", "on", "1")


class Value:
    """A place in a document. Scalars stay text until asked for, so no amount passes through a float."""

    def __init__(self, node: yaml.Node | None, file: Path, key: str = "", line: int = 1) -> None:
        self.written = node is not None
        self.is_blank = node is not None and node.value == ""
        self._node = None if node is None or node.tag == "tag:yaml.org,2002:null" else node
        self._file, self._key = file, key
        self._line = node.start_mark.line + 1 if node else line

    def __bool__(self) -> bool:
        return self._node is not None

    @property
    def is_scalar(self) -> bool:
        return isinstance(self._node, yaml.ScalarNode)

    def fail(self, problem: str) -> NoReturn:
        raise SettingsError(f"{self._file}, line {self._line}: {self._key or 'top level'}: {problem}")

    def get[T, D](self, parse: Callable[[str], T], default: D) -> T | D:
        return self.require(parse) if self else default

    def require[T](self, parse: Callable[[str], T]) -> T:
        if not isinstance(self._node, yaml.ScalarNode):
            self.fail("expected a single value here" if self else "this needs a value")
        try:
            return parse(self._node.value)
        except ValueError as error:
            self.fail(str(error))

    def items(self) -> list[Value]:
        """A list. One item may stand alone."""
        if not isinstance(self._node, yaml.SequenceNode):
            return [self] if self else []
        return [Value(node, self._file, f"{self._key}[{n}]") for n, node in enumerate(self._node.value, 1)]

    def words[T](self, parse: Callable[[str], T]) -> tuple[T, ...]:
        """A list, or words with commas between them."""

        def parse_each(text: str) -> list[T]:
            return [parse(word) for word in text.split(",") if word.strip()]

        return tuple(word for item in self.items() for word in item.require(parse_each))

    def named(self, same: Callable[[str], str] = str.lower) -> dict[str, Value]:
        """A mapping whose names the user chooses."""
        if self._node is None:
            return {}
        if not isinstance(self._node, yaml.MappingNode):
            self.fail(
                "expected `name: value` pairs here; check the indentation and the space after the colon"
            )
        seen = set()
        for key, _ in self._node.value:
            name = Value(key, self._file, self._key).require(str)
            if same(name) in seen:
                self._child(name, key).fail("this is given twice; keep one")
            seen.add(same(name))
        merged = yaml.MappingNode(self._node.tag, list(self._node.value))
        try:
            yaml.SafeLoader("").flatten_mapping(merged)
        except yaml.YAMLError, RecursionError:
            self.fail("`<<` must point at another mapping")
        return {str(key.value).strip(): self._child(str(key.value), node) for key, node in merged.value}

    def fields(self, known: Collection[str]) -> dict[str, Value]:
        """A mapping with fixed names, in any letter case. Those left out come back empty."""
        fields = {name: self._child(name, None) for name in known}
        for name, value in self.named(normal).items():
            if normal(name) not in fields:
                value.fail(f"there is no such setting; {self._hint(name, known)}")
            fields[normal(name)] = value
        return fields

    @staticmethod
    def _hint(name: str, known: Collection[str]) -> str:
        if name.isdigit():
            return "inside { } a comma starts a new setting, so write numbers without commas"
        return "put a space after the colon" if ":" in name else suggestion(name, known)

    def _child(self, name: str, node: yaml.Node | None) -> Value:
        return Value(node, self._file, f"{self._key}.{name}" if self._key else name, self._line)


def read_document(file: Path) -> Value:
    try:
        with file.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"{file}: cannot be read ({error.strerror}); check the path") from None
    if len(data) > MOST_BYTES:
        raise SettingsError(f"{file}: larger than the limit of 1 MB; check that it is the right file")
    text = data.decode(json.detect_encoding(data), "replace").replace("\xa0", " ").expandtabs(4)
    try:
        _check_depth(file, text)
        return Value(yaml.compose(text, yaml.CSafeLoader), file)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        stray = re.search(r"^\s*(//|```)", text, re.MULTILINE)
        remedy = (
            f"remove the {stray[1]} lines" if stray else "check the indentation, quotes and brackets there"
        )
        raise SettingsError(f"{file}, line {line}: {error.problem}; {remedy}") from None
    except yaml.YAMLError, UnicodeError:
        raise SettingsError(f"{file}: not text; save it as plain YAML or JSON") from None


def _check_depth(file: Path, text: str) -> None:
    """The composer recurses in C, where nothing would stop it."""
    depth = 0
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise SettingsError(f"{file}: nested too deeply, past {MOST_DEPTH} levels; check its brackets")

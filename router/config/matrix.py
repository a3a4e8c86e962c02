"""The capability matrix: how well each engine suits each kind of work, from 0 to 10."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from router.config.document import Value, read_document, suggestion
from router.config.engines import EngineSettings
from router.config.home import shipped
from router.config.settings import Settings
from router.errors import SettingsError
from router.pricing.money import parse_number
from router.types import TASK_TYPES

FILE_NAME = "capability_matrix.json"
_WORK = (*TASK_TYPES, "agent")


class Scores(NamedTuple):
    main: Mapping[str, float]
    economy: Mapping[str, float]


def matrix_file(settings: Settings) -> Path:
    beside = settings.file.with_name(FILE_NAME)
    return beside if beside.exists() else shipped(FILE_NAME)


def load_scores(settings: Settings) -> dict[str, Scores]:
    """Each engine's scores. The user's matrix falls back on its `default` row, then the shipped one."""
    file = matrix_file(settings)
    usual = _rows(shipped(FILE_NAME))
    rows = usual if file == shipped(FILE_NAME) else _rows(file)
    default = _scores(usual["default"], Scores({}, {}))
    if "default" in rows:
        default = _scores(rows["default"], default)
    matrix = {name: _scores(row, default) for name, row in rows.items()}

    def scores_of(engine: EngineSettings) -> Scores:
        if engine.like and engine.like.lower() not in matrix:
            hint = suggestion(engine.like, (name.upper() for name in matrix))
            raise SettingsError(
                f"{settings.file}: engines.{engine.engine.name}.like: "
                f"{file.name} has no {engine.like!r}; {hint}"
            )
        return matrix.get((engine.like or engine.engine.name).lower(), default)

    return {name: scores_of(engine) for name, engine in settings.engines.items()}


def _rows(file: Path) -> dict[str, Value]:
    document = read_document(file)
    if not document.named():
        document.fail("this scores no engine; restore it, or delete it to use the shipped matrix")
    return {name.lower(): row for name, row in document.named().items()}


def _score(text: str) -> float:
    if (score := parse_number(text, "7.5")) > 10:
        raise ValueError("scores run from 0 to 10")
    return float(score)


def _scores(row: Value, default: Scores) -> Scores:
    main = row.fields((*_WORK, "all", "economy"))
    return Scores(
        _filled(main, default.main), _filled(main["economy"].fields((*_WORK, "all")), default.economy)
    )


def _filled(fields: Mapping[str, Value], default: Mapping[str, float]) -> dict[str, float]:
    return {work: (fields[work] or fields["all"]).get(_score, default.get(work, 0.0)) for work in _WORK}

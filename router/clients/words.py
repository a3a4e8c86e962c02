"""What the human said, without what their agent wrapped around it."""

import re

from router.types import Request

LONGEST = 8000
"""Characters. A longer text gives its two ends, which is where people say what they want."""

_BOILERPLATE = (
    *("system-reminder", "session_context", "environment_context", "user_instructions", "INSTRUCTIONS"),
    *("local-command-caveat", "local-command-stdout", "command-message", "command-name", "hook_context"),
    *("ide_opened_file", "ide_selection", "turn_aborted", "user-prompt-submit-hook", "task-notification"),
)
_OPENING_TAG = re.compile(f"<({'|'.join(_BOILERPLATE)})>")
_WHOLLY_BOILERPLATE = ("# AGENTS.md instructions", "[Request interrupted by user")
_MOST_BLOCKS = 200


def human_words(request: Request) -> str:
    texts = (text for text in request.user_texts[-_MOST_BLOCKS:] if not text.startswith(_WHOLLY_BOILERPLATE))
    return _ends("\n".join(filter(None, (_ends(_untagged(text).strip()) for text in texts))))


def _untagged(text: str) -> str:
    kept, position = [], 0
    for _ in range(_MOST_BLOCKS):
        tag = _OPENING_TAG.search(text, position)
        if tag is None or (end := text.find(f"</{tag[1]}>", tag.end())) < 0:
            break
        kept.append(text[position : tag.start()])
        position = end + len(tag[0]) + 1
    return "".join([*kept, text[position:]])


def _ends(text: str) -> str:
    return text if len(text) <= LONGEST else f"{text[: LONGEST // 2]}\n{text[1 - LONGEST // 2 :]}"

"""Which project a folder belongs to."""

import os
from contextlib import suppress
from pathlib import Path

LONGEST_NAME = 200


def repository_of(folder: Path) -> Path | None:
    return next((top for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)


def project_of(folder: Path) -> str | None:
    """The git repository's name, which its worktrees share. None outside one."""
    top = repository_of(folder)
    if top is None:
        return None
    name = top.name
    with suppress(OSError):
        # In a worktree `.git` is a file, which says "gitdir: REPOSITORY/.git/worktrees/NAME".
        kept_in = top / (top / ".git").read_text(errors="replace").removeprefix("gitdir:").strip()
        if kept_in.parent.name == "worktrees":
            shared = kept_in.resolve().parent.parent
            name = shared.parent.name if shared.name.startswith(".") else shared.name.removesuffix(".git")
    return "".join(filter(str.isprintable, name)).strip()[:LONGEST_NAME] or None

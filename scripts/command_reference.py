"""Writes docs/commands.md from the commands' own help: `scripts/python -m scripts.command_reference`."""

from pathlib import Path

import click

from router.cli import route

PAGE = Path(__file__).parent.parent / "docs" / "commands.md"
INTRODUCTION = """# Commands

Generated from `route --help` by `scripts/python -m scripts.command_reference`.

Commands that read or change the ledger work with no server running. The exit status is 0 when done,
1 on failure, 2 for wrong usage or settings, and 3 when a budget refuses.
"""


def sections(command, name, parent=None):
    context = click.Context(
        command, parent, name, terminal_width=100, max_content_width=100, **command.context_settings
    )
    yield f"## {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            if not (found := command.get_command(context, child)).hidden:
                yield from sections(found, child, context)


def reference():
    return "\n".join([INTRODUCTION, *sections(route, "route")])


if __name__ == "__main__":
    PAGE.write_text(reference())

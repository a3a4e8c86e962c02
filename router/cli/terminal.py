"""How tables and bars look. Users' text is never read as markup."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

BAR_WIDTH = 20


def console(*, stderr: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def plain_table(*headings: str) -> Table:
    """A heading that starts with > is that of a column of numbers."""
    table = Table(
        box=None, pad_edge=False, header_style="bold", show_header=any(h.strip(">") for h in headings)
    )
    for heading in headings:
        numbers = heading.startswith(">")
        table.add_column(
            heading.lstrip(">"), justify="right" if numbers else "left", no_wrap=numbers, overflow="fold"
        )
    return table


def bar(percent: float, width: int = BAR_WIDTH) -> Text:
    filled = min(width, int(percent * width / 100))
    colour = "green" if percent < 50 else "yellow" if percent < 90 else "red"
    return Text.assemble(("█" * filled, colour), ("░" * (width - filled), "dim"))

"""Results as Markdown tables, which read well in a terminal and paste into the docs."""

from rich import box
from rich.console import Console
from rich.table import Table


def show(title, columns, rows):
    table = Table(*columns, box=box.MARKDOWN)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*row)
    Console(width=200, markup=False, highlight=False).print(title, table)

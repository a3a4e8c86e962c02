"""`route prices`."""

import time
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction

import click

from router.budget.windows import iso, roughly
from router.cli.options import common, print_json, refuse_inside_exec
from router.config.home import command
from router.config.prices import PriceBook
from router.config.settings import Settings, load_settings
from router.errors import BadRequest, SettingsError
from router.pricing.tariff import FREE, Attos, Rates, Tariff
from router.reports import price_table
from router.reports.price_table import Listing
from router.types import Micros
lazy from router.cli.terminal import console, plain_table

_CLASSES = Rates._fields[:5]
_HEADINGS = (">\nInput", ">\nOutput", ">Cache\nread", ">Cache\nwrite", ">Long\nwrite")


@click.command()
@click.argument("words", nargs=-1, metavar="[MODEL | update [URL | FILE]]")
@common
def prices(words: tuple[str, ...], as_json: bool) -> None:
    """Show the rates in force for your engines, or for one MODEL, with their source and age.

    `prices update` takes a newer copy of litellm's table from URL, from FILE, or else from litellm's
    repository. It is checked first, and calls already booked keep their cost.
    """
    settings, now = load_settings(), time.time_ns() // 1000
    updating = bool(words) and words[0].lower() == "update"
    if len(words) > 1 + updating:
        raise click.UsageError("Give one model, or `update` and one address or file.")
    if updating:
        refuse_inside_exec()
        source = words[1] if words[1:] else price_table.LATEST
        _show_update(price_table.update(settings, source, now), now, as_json)
        return
    book = PriceBook(settings)
    listings = _named(settings, book, words[0]) if words else price_table.own_listings(settings, book)
    origin = price_table.origin(book)
    if as_json:
        table = {"source": origin.source, "since": iso(origin.since), "file": str(book.table_file)}
        print_json({"table": table, "models": [_listing_json(each, now) for each in listings]})
        return
    _show_rates(listings, now, detailed=bool(words))
    age = f"{'taken' if origin.updated else 'installed'} {roughly(max(0, now - origin.since))} ago"
    click.echo(f"\nIn USD per million tokens.\nThe table is from {origin.source}, {age}.")
    click.echo(f"`{command()} prices update` takes a newer one.")


def _named(settings: Settings, book: PriceBook, name: str) -> list[Listing]:
    wanted = name.strip().lower()
    own = [
        each
        for each in price_table.own_listings(settings, book)
        if wanted in (str(each.engine).lower(), each.model.lower(), each.model.lower().partition("/")[2])
    ]
    try:
        found = own or [price_table.listing(book, price_table.priced_name(book, name), None)]
    except BadRequest:
        # As in `route prices sonnet`.
        found = [each for each in price_table.own_listings(settings, book) if wanted in each.model.lower()]
        if not found:
            raise
    if all(each.problem for each in found):
        raise SettingsError(str(found[0].problem))
    return found


def _per_million(rate: Attos | Fraction) -> Decimal:
    return Decimal(round(rate)) / 10**12


def _cells(rates: Rates, tariff: Tariff) -> list[str]:
    figures = (_per_million(rate * tariff.surcharge).normalize() for rate in rates[:5])
    return [f"{figure:.2f}" if figure == round(figure, 2) else f"{figure:f}" for figure in figures]


def _variants(tariff: Tariff, now: Micros) -> Iterator[tuple[str, Rates]]:
    """Each set of rates but the usual one, with when it applies."""
    for tier, steps in sorted(tariff.peak_sheet(now).by_tier.items(), key=lambda each: each[0] or ""):
        for above, rates in steps:
            terms = [term for term in (tier, above and f"over {above // 1000}k in") if term]
            if terms:
                yield ", ".join(terms), rates
    if tariff.off_peak:
        yield "off peak", tariff.off_peak.sheet.rates(0, None)
    for since, sheet in tariff.schedule:
        if since > now and sheet.rates(0, None) != _usual(tariff, now):
            yield f"from {iso(since)[:10]}", sheet.rates(0, None)


def _usual(tariff: Tariff, now: Micros) -> Rates:
    return tariff.peak_sheet(now).rates(0, None)


def _source(tariff: Tariff) -> str:
    return "free" if tariff is FREE else "table" if tariff.source == "litellm's table" else "settings"


def _show_rates(listings: list[Listing], now: Micros, *, detailed: bool) -> None:
    table = plain_table("\nEngine", "\nModel", *_HEADINGS, "\nSource")
    for engine, model, tariff, _ in listings:
        cells = _cells(_usual(tariff, now), tariff) if tariff and tariff is not FREE else ["-"] * 5
        table.add_row(
            engine or "-", model.partition("/")[2] or model, *cells, _source(tariff) if tariff else "no price"
        )
        for terms, rates in _variants(tariff, now) if tariff and detailed else ():
            assert tariff
            table.add_row("", f" {terms}", *_cells(rates, tariff), style="dim")
    console().print(table)
    for each in listings:
        if each.problem:
            click.echo(f"\n{each.problem}.")


def _listing_json(each: Listing, now: Micros) -> dict[str, object]:
    named: dict[str, object] = {"engine": each.engine, "model": each.model}
    if (tariff := each.tariff) is None:
        return {**named, "source": None, "problem": each.problem}

    def figures(rates: Rates) -> dict[str, float]:
        return dict(zip(_CLASSES, map(float, _cells(rates, tariff)), strict=True))

    others = [{"when": terms, **figures(rates)} for terms, rates in _variants(tariff, now)]
    return {**named, "source": tariff.source, **figures(_usual(tariff, now)), "other_rates": others}


def _show_update(update: price_table.Update, now: Micros, as_json: bool) -> None:
    if as_json:
        changes = [
            {"before": _listing_json(a, now), "after": _listing_json(b, now)} for a, b in update.changes
        ]
        print_json(
            {
                "models": update.models,
                "new_models": update.new_models,
                "changes": changes,
                "kept": update.kept,
            }
        )
        return
    click.echo(f"The table is updated: {update.models:,} models, {update.new_models:,} of them new.")
    for was, becomes in update.changes:
        old, new = (_cells(_usual(t, now), t) if t else ["none"] * 5 for t in (was.tariff, becomes.tariff))
        moved = [f"  {name} {a} -> {b}" for name, a, b in zip(_CLASSES, old, new, strict=True) if a != b]
        rest = f"  its other rates; see `{command()} prices {becomes.model}`"
        click.echo(
            "\n".join([f"{becomes.engine} {becomes.model}, in USD per million tokens:", *(moved or [rest])])
        )
    for model in update.kept:
        click.echo(f"It does not list {model}, which keeps its price.")
    click.echo(
        "Calls already booked keep their cost." if update.changes else "Nothing changed for your models."
    )

"""`route record`."""

import click

from router.booking import open_books
from router.booking.wording import fullness
from router.cli.options import common, labelled, print_json
from router.config.document import one_of
from router.config.prices import PriceBook
from router.config.settings import load_settings
from router.decide.recorded import recorded_call
from router.decide.status import steering_now
from router.pricing.money import format_usd, parse_count
from router.store.calls import call_json
from router.types import TASK_TYPES, Caller, Labels, TaskType, Usage


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("engine")
@click.argument("input_tokens", metavar="IN", type=parse_count)
@click.argument("output_tokens", metavar="OUT", type=parse_count)
@click.option("--cache-read", type=parse_count, default="0", metavar="N", help="Tokens read from the cache.")
@click.option(
    "--cache-write", type=parse_count, default="0", metavar="N", help="Tokens written to the cache."
)
@click.option("--cache-write-long", type=parse_count, default="0", metavar="N", help="More, kept for longer.")
@click.option("--model", help="If it was not the engine's own.")
@click.option("--type", "task_type", type=one_of(TASK_TYPES), metavar="TYPE", help="The task type.")
@labelled("session", "project", "wave", "agent", "key")
@common
def record(
    engine: str,
    input_tokens: int,
    output_tokens: int,
    cache_read: int,
    cache_write: int,
    cache_write_long: int,
    model: str | None,
    task_type: TaskType | None,
    labels: Labels,
    as_json: bool,
) -> None:
    """Book usage that happened elsewhere. IN is plain input, without the cached tokens."""
    settings = load_settings()
    usage = Usage(
        input=input_tokens,
        output=output_tokens,
        cache_read=cache_read,
        cache_write=cache_write,
        cache_write_long=cache_write_long,
    )
    with open_books(settings) as books:
        with books.reading():
            now = books.ledger.now
        call = recorded_call(
            settings.engine(engine), model, usage, labels, task_type, PriceBook(settings), now
        )
        with books.writing():
            call.at = books.ledger.now
            books.record(call)
            steering, _ = steering_now(books, Caller(labels=labels))
    if as_json:
        print_json(call_json(call))
        return
    cost = format_usd(call.cost, exact=True)
    click.echo(f"Booked {cost} on {call.engine} as {call.id}.")
    click.echo((f"{fullness(steering.cause)}. " if steering.cause else "") + f"Mode: {steering.mode}")

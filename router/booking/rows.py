"""From what a provider counted to a row of the ledger."""

from collections.abc import Sequence
from math import ceil

from msgspec.structs import replace

from router.pricing.tariff import Tariff, cost_of
from router.types import BYTES_PER_TOKEN, Call, Labels, Nanos, Reading, Usage


def labels_of(call: Call) -> Labels:
    return Labels(call.session, call.wave, call.project, call.agent, call.key)


def priced(call: Call, parts: Sequence[tuple[Usage, Tariff]], charged: Nanos | None = None) -> Call:
    """The call with these counts, priced at its own time. `charged` is a cost that the provider stated."""
    cost = cost_of(parts, call.at)
    listed = cost.total if charged is None else charged
    plain = output = read = written = written_long = 0
    for usage, _ in parts:
        plain += usage.input
        output += usage.output
        read += usage.cache_read
        written += usage.cache_write + usage.cache_write_long
        written_long += usage.cache_write_long
    return replace(
        call,
        input_tokens=plain,
        output_tokens=output,
        cache_read_tokens=read,
        cache_create_tokens=written,
        cache_create_long_tokens=written_long,
        cost=listed if call.billing == "paid" else 0,
        list_cost=0 if call.billing == "free" else listed,
        cache_saving=cost.cache_saving,
    )


def seen_usage(reading: Reading, prompt_tokens: int, *, generates: bool) -> tuple[Usage, ...]:
    """The best guess for a call whose final count never came."""
    *earlier, last = reading.usage or (Usage(),)
    output = max(last.output, ceil(reading.output_bytes / BYTES_PER_TOKEN), int(generates))
    return (
        *earlier,
        replace(last, input=last.input if last.prompt else max(1, prompt_tokens), output=output),
    )

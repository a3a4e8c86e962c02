"""A row for usage that happened elsewhere."""

from router.booking.rows import priced
from router.config.engines import EngineSettings
from router.config.prices import PriceBook
from router.errors import BadRequest
from router.store.calls import new_id
from router.types import DOLLAR, Call, Labels, Micros, Usage

MOST_TOKENS = 10**12
MOST_COST = 10**6 * DOLLAR
"""For one row. It keeps every sum far inside 64 bits."""


def recorded_call(
    engine: EngineSettings,
    model: str | None,
    usage: Usage,
    labels: Labels,
    task_type: str | None,
    prices: PriceBook,
    at: Micros,
) -> Call:
    counts = usage.input, usage.output, usage.cache_read, usage.cache_write, usage.cache_write_long
    if not all(type(count) is int and 0 <= count <= MOST_TOKENS for count in counts):
        raise BadRequest(f"Token counts are whole numbers from 0 to {MOST_TOKENS:,}.")
    provider = engine.engine.provider
    model = (model if model.startswith(f"{provider}/") else f"{provider}/{model}") if model else engine.model
    call = Call(
        id=new_id("call", at),
        at=at,
        engine=engine.engine.name,
        model=model,
        billing=engine.engine.billing,
        outcome="recorded",
        task_type=task_type,
        session=labels.session,
        wave=labels.wave,
        project=labels.project,
        agent=labels.agent,
        key=labels.key,
    )
    call = priced(call, [(usage, prices.tariff(model, engine))])
    if call.list_cost > MOST_COST:
        raise BadRequest(f"That comes to more than ${MOST_COST // DOLLAR:,} for one call; check the counts.")
    return call

"""Ollama's particulars: which models it has, and how large a window a prompt needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from router.config.engines import OLLAMA
from router.config.home import command
from router.engines import ollama_api
from router.engines.attempt import Attempt
from router.engines.ollama_api import Description, tagged
from router.errors import EngineFailure
from router.types import BYTES_PER_TOKEN, Ability, Offer

USUAL_CONTEXT = 32_768
"""The largest window unless the user sets `context`, since Ollama allocates all of it at once."""
SMALLEST_WINDOW = 4096
USUAL_ANSWER_ROOM = 4096
"""Tokens kept free for an answer that has no cap."""
MOST_ANSWER_ROOM = 8192
"""Agents ask for caps of up to 128,000 tokens out of habit, which should not cost that much memory."""
DENSEST_BYTES_PER_TOKEN = 1.4
"""As in CSV or hex. A prompt that only just fits is not refused: its answer is cut short instead."""

_ABILITIES: dict[str, Ability] = {"tools": "tools", "vision": "images", "thinking": "thinking"}


class Survey(NamedTuple):
    offer: Offer
    """The configured model, a stand-in for it, or an offer whose engine says what is missing."""
    others: tuple[Offer, ...] = ()
    """The other models on that machine. `traits["mode"]` is "chat" or "embedding"."""
    pullable: bool = False
    """Ollama is up, and lacks the configured model."""


def survey(offer: Offer, *, context: int | None) -> Survey:
    """What Ollama can serve at present. It blocks, briefly."""
    if offer.engine.missing:
        return Survey(offer)
    try:
        if ollama_api.in_cloud(offer.engine, offer.bare_model):
            return Survey(_cloud(offer, context))
        ollama_api.require_recent(offer.engine)
        pulled, loaded = ollama_api.pulled(offer.engine), ollama_api.loaded_windows(offer.engine)
    except EngineFailure as failure:
        return Survey(_lacking(offer, str(failure)))

    name, wanted = offer.bare_model, tagged(offer.bare_model)
    own = next((found for listed, found in pulled.items() if tagged(listed) == wanted), None)
    if isinstance(own, Description) and own.cloud:
        return Survey(_cloud(offer, context))
    local = {
        tagged(listed): _described(
            offer, listed, found, context or USUAL_CONTEXT, loaded.get(tagged(listed), 0)
        )
        for listed, found in pulled.items()
        if isinstance(found, Description)
        and not found.cloud
        and {"completion", "embedding"} & {*found.capabilities}
    }
    others = tuple(local.values())
    if own is None:
        return _standing_in(offer, others)
    if isinstance(own, EngineFailure):
        return Survey(_lacking(offer, f"{name} cannot be read: {own}"), others)
    if "completion" not in own.capabilities:
        return Survey(_lacking(offer, f"{name} cannot chat; set engines.{offer.engine.name}.model"), others)
    return Survey(replace(local.pop(wanted), model=offer.model), tuple(local.values()))


def pull(offer: Offer) -> Iterator[tuple[str, int, int]]:
    """Downloads the model, yielding Ollama's status, the bytes done, and the bytes of all layers so far."""
    done: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for step in ollama_api.pull(offer.engine, offer.bare_model):
        if step.digest:
            done[step.digest], sizes[step.digest] = step.completed, step.total
        yield step.status, sum(done.values()), sum(sizes.values())


class Windows:
    """The window of each model. Ollama reloads a model whenever it changes, so it never shrinks."""

    def __init__(self) -> None:
        self._sizes: dict[tuple[str | None, str], int] = {}

    def options(self, attempt: Attempt) -> dict[str, Any]:
        """`num_ctx` belongs in the body's `options`, and the other two at its top level."""
        offer = attempt.offer
        key = offer.engine.api_base, tagged(offer.bare_model)
        # Keeping the window that another process has loaded stops the two from reloading in turns.
        size = max(self._sizes.get(key, 0), offer.traits.get("loaded_window", 0), _window_for(attempt))
        self._sizes[key] = size
        return {"num_ctx": min(size, offer.context), "truncate": False, "shift": False}

    def grow(self, attempt: Attempt) -> bool:
        """After Ollama has said that the prompt did not fit. False if no larger window can be had.

        It corrects the attempt's own count, so calls that are refused together enlarge the window once.
        """
        too_small = _window_for(attempt)
        attempt.prompt_tokens = max(attempt.prompt_tokens, too_small + 1)
        return too_small < attempt.offer.context


def _window_for(attempt: Attempt) -> int:
    prompt = int(attempt.prompt_tokens * BYTES_PER_TOKEN / DENSEST_BYTES_PER_TOKEN)
    needed = prompt + min(attempt.output_cap or USUAL_ANSWER_ROOM, MOST_ANSWER_ROOM)
    return min(max(SMALLEST_WINDOW, 1 << (needed - 1).bit_length()), attempt.offer.context)


def _standing_in(offer: Offer, local: tuple[Offer, ...]) -> Survey:
    name = offer.bare_model
    remedy = f"run `ollama pull {name}` or `{command()} init`"
    chat = [other for other in local if other.traits["mode"] == "chat"]
    # A price is for the configured model alone, so only a free engine takes a stand-in.
    if not chat or offer.engine.billing != "free":
        return Survey(_lacking(offer, f"{name} is not pulled; {remedy}"), local, pullable=True)
    # Of equals, `max` keeps the first, which is the newest.
    chosen = max(chat, key=lambda other: (_family(other) == _family(offer), "tools" in other.abilities))
    engine = replace(offer.engine, note=f"{name} is not pulled, so {chosen.bare_model} stands in; {remedy}")
    others = tuple(other for other in local if other is not chosen)
    return Survey(replace(chosen, engine=engine), others, pullable=True)


def _cloud(offer: Offer, context: int | None) -> Offer:
    name = offer.bare_model
    remote = replace(offer, engine=replace(offer.engine, local=False, billing="paid"))
    if offer.engine.billing == "free":
        return _lacking(
            remote,
            f"{name} runs in Ollama's cloud, so it is neither local nor free; "
            f"choose a local model, or set engines.{offer.engine.name}.price",
        )
    try:
        description = ollama_api.describe(offer.engine, name)
    except EngineFailure as failure:
        return _lacking(remote, str(failure))
    return _described(remote, name, description, context or description.trained_length or USUAL_CONTEXT)


def _described(offer: Offer, name: str, description: Description, context: int, loaded: int = 0) -> Offer:
    context = min(context, description.trained_length or context)
    chats = "completion" in description.capabilities
    abilities = {_ABILITIES[each] for each in description.capabilities if each in _ABILITIES}
    return Offer(
        engine=offer.engine,
        model=f"{OLLAMA}/{name}",
        context=context,
        max_output=context,
        abilities=frozenset({*abilities, "json"} if chats else ()),
        traits={"mode": "chat" if chats else "embedding", "loaded_window": loaded},
    )


def _lacking(offer: Offer, missing: str) -> Offer:
    return replace(offer, engine=replace(offer.engine, missing=missing))


def _family(offer: Offer) -> str:
    return tagged(offer.bare_model).rpartition(":")[0]

"""Ollama's particulars: which models it has, and how large a window a prompt needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from router.config.engines import OLLAMA
from router.config.home import command
from router.engines import ollama_api
from router.engines.attempt import Attempt
from router.engines.ollama_api import Description, tagged
from router.errors import EngineFailure, SettingsError
from router.types import Ability, Offer

USUAL_CONTEXT = 32_768
"""The largest window unless the user sets `context`, since Ollama allocates all of it at once."""
SMALLEST_WINDOW = 4096
USUAL_ANSWER_ROOM = 4096
"""Tokens kept free for an answer that has no cap."""
MOST_ANSWER_ROOM = 8192
"""Agents ask for caps of up to 128,000 tokens as a habit, and should not cost that much memory."""

_ABILITIES: dict[str, Ability] = {"tools": "tools", "vision": "images", "thinking": "thinking"}


class Survey(NamedTuple):
    offer: Offer
    """The configured model, a stand-in for it, or an offer whose engine says what is missing."""
    others: tuple[Offer, ...] = ()
    """The other models on that machine. `traits["mode"]` is "chat" or "embedding"."""


def survey(offer: Offer, *, context: int | None) -> Survey:
    """What Ollama can serve at present. It blocks, briefly."""
    try:
        pulled = ollama_api.models(offer.engine)
    except EngineFailure as failure:
        return Survey(_lacking(offer, str(failure)))
    name, wanted = offer.bare_model, tagged(offer.bare_model)
    local = {
        tagged(listed): _described(offer, listed, description, context)
        for listed, description in pulled.items()
        if not description.remote_host and not _named_as_cloud(listed)
    }
    own = next((description for listed, description in pulled.items() if tagged(listed) == wanted), None)
    if _named_as_cloud(name) or (own and own.remote_host):
        # The engine is now paid and remote, which the models on this machine must not inherit.
        return Survey(_cloud(offer, own, context))
    if wanted in local:
        return Survey(replace(local.pop(wanted), model=offer.model), tuple(local.values()))

    remedy = f"run `ollama pull {name}` or `{command()} init`"
    chat = [other for other in local.values() if other.traits["mode"] == "chat"]
    # A price is for the configured model alone, so only a free engine takes a stand-in.
    if not chat or offer.engine.billing != "free":
        return Survey(
            _lacking(offer, f"{name} is not pulled; {remedy}", pullable=True), tuple(local.values())
        )
    # Ollama lists the newest first, and `max` keeps the first of equals.
    stand_in = max(chat, key=lambda other: ("tools" in other.abilities, _family(other) == _family(offer)))
    note = f"{name} is not pulled, so {stand_in.bare_model} stands in; {remedy}"
    return Survey(
        replace(
            stand_in, engine=replace(offer.engine, note=note), traits={**stand_in.traits, "pullable": True}
        ),
        tuple(other for other in local.values() if other is not stand_in),
    )


def pull(offer: Offer) -> Iterator[tuple[str, int, int]]:
    """Downloads the model, yielding Ollama's status, the bytes done and the bytes known of so far."""
    if not offer.model.startswith(f"{OLLAMA}/"):
        raise SettingsError(f"{offer.model} is not an Ollama model, so it cannot be pulled")
    done: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for step in ollama_api.pull(offer.engine, offer.bare_model):
        if step.digest:
            done[step.digest], sizes[step.digest] = step.completed, step.total
        yield step.status, sum(done.values()), sum(sizes.values())


class Windows:
    """The window of each model. Ollama reloads a model whenever it changes, so it only ever doubles."""

    def __init__(self) -> None:
        self._sizes: dict[tuple[str | None, str], int] = {}

    def options(self, attempt: Attempt) -> dict[str, Any]:
        """`num_ctx` belongs in the body's `options`, and the other two at its top level."""
        key = attempt.offer.engine.api_base, tagged(attempt.offer.bare_model)
        self._sizes[key] = size = max(self._sizes.get(key, 0), _window_for(attempt))
        return {"num_ctx": min(size, attempt.offer.context), "truncate": False, "shift": False}

    def grow(self, attempt: Attempt) -> bool:
        """After Ollama has said that the prompt did not fit. False if no larger window can be had.

        It corrects the attempt's own count, so calls that are refused together double the window only once.
        """
        too_small = _window_for(attempt)
        attempt.prompt_tokens = max(attempt.prompt_tokens, too_small + 1)
        return too_small < attempt.offer.context


def _window_for(attempt: Attempt) -> int:
    needed = attempt.prompt_tokens + min(attempt.output_cap or USUAL_ANSWER_ROOM, MOST_ANSWER_ROOM)
    return min(max(SMALLEST_WINDOW, 1 << (needed - 1).bit_length()), attempt.offer.context)


def _family(offer: Offer) -> str:
    return tagged(offer.bare_model).rpartition(":")[0]


def _named_as_cloud(name: str) -> bool:
    return tagged(name).endswith((":cloud", "-cloud"))


def _lacking(offer: Offer, missing: str, *, pullable: bool = False) -> Offer:
    engine = replace(offer.engine, missing=offer.engine.missing or missing)
    return replace(offer, engine=engine, traits={**offer.traits, "pullable": pullable})


def _described(offer: Offer, name: str, description: Description, context: int | None) -> Offer:
    window = context or USUAL_CONTEXT
    window = min(window, description.trained_length or window)
    chats = "completion" in description.capabilities
    abilities = {_ABILITIES[each] for each in description.capabilities if each in _ABILITIES}
    return Offer(
        engine=offer.engine,
        model=f"{OLLAMA}/{name}",
        context=window,
        max_output=window,
        abilities=frozenset({*abilities, "json"} if chats else ()),
        traits={"mode": "chat" if chats else "embedding"},
    )


def _cloud(offer: Offer, description: Description | None, context: int | None) -> Offer:
    engine = replace(offer.engine, local=False, billing="paid")
    if offer.engine.billing == "free":
        engine = replace(
            engine,
            missing=f"{offer.bare_model} runs in Ollama's cloud, so it is neither local nor free; "
            f"choose a local model, or set engines.{engine.name}.price",
        )
    offer = replace(offer, engine=engine)
    if description is None:
        return _lacking(offer, f"{offer.bare_model} is not pulled; run `ollama pull {offer.bare_model}`")
    return _described(offer, offer.bare_model, description, context or description.trained_length)

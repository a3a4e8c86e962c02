"""The options that one version of the settings gives, and what a request's `model` means among them."""

import time
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from router.config.engines import OLLAMA, EngineSettings
from router.config.matrix import load_scores
from router.config.prices import PriceBook
from router.config.settings import Settings
from router.errors import BadRequest, SettingsError
from router.pricing.tariff import EXPENSIVE, FREE, Attos
from router.routing.options import Option, Tier
from router.types import Ability, Offer

# For a model that the price table does not know, unless its engine's settings say otherwise.
USUAL_CONTEXT, USUAL_MAX_OUTPUT = 128_000, 16_384
USUAL_ABILITIES: frozenset[Ability] = frozenset({"tools", "json"})

_ABILITY_FLAGS: Mapping[str, Ability] = {
    "supports_function_calling": "tools",
    "supports_vision": "images",
    "supports_pdf_input": "documents",
    "supports_audio_input": "audio",
    "supports_response_schema": "json",
    "supports_reasoning": "thinking",
}


class Wish(NamedTuple):
    """What a request's `model` allows."""

    options: tuple[Option, ...]
    exact: bool = False
    """These or a refusal."""
    asked: frozenset[str] = frozenset()
    ceiling: Attos | None = None


def described(engine: EngineSettings, model: str, prices: PriceBook) -> Offer:
    """A model as the table and the settings describe it. The settings speak of the engine's own models."""
    entry = prices.entry(model) if engine.engine.provider != OLLAMA else {}
    own = model in (engine.model, engine.economy_model) or not entry
    listed = frozenset(ability for flag, ability in _ABILITY_FLAGS.items() if entry.get(flag))
    abilities = listed if entry else USUAL_ABILITIES
    return Offer(
        engine=engine.engine,
        model=model,
        context=(own and engine.context) or entry.get("max_input_tokens") or USUAL_CONTEXT,
        max_output=(own and engine.max_output) or entry.get("max_output_tokens") or USUAL_MAX_OUTPUT,
        abilities=engine.abilities if own and engine.abilities is not None else abilities,
        traits=entry,
    )


class Roster:
    def __init__(self, settings: Settings, prices: PriceBook, found: Mapping[str, tuple[Offer, ...]]) -> None:
        """`found` is what each Ollama engine really has, its own model first."""
        self.settings, self.prices = settings, prices
        self._scores = load_scores(settings)
        self._found = found
        self.options = tuple(option for name in settings.engines for option in self._own_options(name))
        self.wish = lru_cache(maxsize=256)(self._wish)

    def main_option(self, engine: str) -> Option:
        return next(option for option in self.options if option.offer.engine.name == engine)

    def option(self, engine: EngineSettings, model: str) -> Option:
        """Any model on this engine. It raises SettingsError if that has no price."""
        for option in (*self.options, *self._local_options()):
            if option.offer.engine.name == engine.engine.name and _is_model(option.offer, model):
                return option
        provider = engine.engine.provider
        full_name = model if model.startswith(f"{provider}/") else f"{provider}/{model}"
        return self._option(described(engine, full_name, self.prices))

    def _own_options(self, name: str) -> list[Option]:
        engine = self.settings.engines[name]
        if name not in self._found:
            models = filter(None, (engine.model, engine.economy_model))
            return [self._option(described(engine, model, self.prices)) for model in models]
        return [self._option(self._found[name][0])]

    def _local_options(self) -> list[Option]:
        return [
            self._option(offer)
            for _, *others in self._found.values()
            for offer in others
            if offer.engine.billing == "free"
        ]

    def _option(self, offer: Offer) -> Option:
        name = offer.engine.name
        engine = self.settings.engines[name]
        tariff = self.prices.tariff(offer.model, engine)
        list_price = tariff.list_price(time.time_ns() // 1000)
        tier: Tier = "free" if tariff is FREE else "expensive" if list_price > EXPENSIVE else "economy"
        is_main = offer.model == engine.model or (offer.model != engine.economy_model and tier != "economy")
        return Option(
            name=f"{name}/{offer.bare_model}",
            offer=offer,
            tariff=tariff,
            tier=tier,
            list_price=list_price,
            scores=self._scores[name].main if is_main else self._scores[name].economy,
        )

    def _wish(self, model: str, has_login: bool, embeds: bool) -> Wish:
        wish = self._meaning(model.strip(), embeds)
        named = [option for option in wish.options if wish.exact or option.name in wish.asked]
        if not embeds and any(option.offer.traits.get("mode") == "embedding" for option in named):
            raise BadRequest(f"{model[:80]!r} makes embeddings; send it to /v1/embeddings, or use `auto`.")
        return wish._replace(options=tuple(map(self._on_subscription, wish.options))) if has_login else wish

    def _on_subscription(self, option: Option) -> Option:
        if not self.settings.engines[option.offer.engine.name].takes_login:
            return option
        engine = replace(option.offer.engine, billing="subscription", missing=None, api_key=None)
        return replace(option, offer=replace(option.offer, engine=engine))

    def _meaning(self, model: str, embeds: bool) -> Wish:
        engines = {name.lower(): engine for name, engine in self.settings.engines.items()}
        prefix, slash, rest = model.partition("/")
        if embeds and (model.lower() == "auto" or model.lower() in engines):
            raise BadRequest(
                "Embeddings are never routed, since vectors of different models do not mix; "
                "name a model, such as text-embedding-3-small."
            )
        if model.lower() == "auto":
            return Wish(self.options)
        if model.lower() in engines:
            return Wish((self.main_option(engines[model.lower()].engine.name),), exact=True)
        # An engine may share its name with a provider, as in `deepseek/deepseek-chat`; both mean this.
        if slash and prefix.lower() in engines:
            return Wish((self._named(engines[prefix.lower()], rest),), exact=True)
        owned = [
            option
            for option in (*self.options, *self._local_options(), *self._stood_in_for())
            if _is_model(option.offer, model)
        ]
        if local := [option for option in owned if _is_self_hosted(option.offer)]:
            return Wish(tuple(local), exact=True)
        return self._priced(model, owned, embeds)

    def _stood_in_for(self) -> list[Option]:
        """Ollama models that are configured but not pulled, so that asking for one says what to do."""
        return [
            self._option(
                replace(
                    offer,
                    model=self.settings.engines[name].model,
                    engine=replace(offer.engine, missing=offer.engine.note),
                )
            )
            for name, (offer, *_) in self._found.items()
            if offer.engine.note
        ]

    def _named(self, engine: EngineSettings, model: str) -> Option:
        try:
            option = self.option(engine, model)
        except SettingsError:
            raise BadRequest(
                f"No price is known for {model[:80]!r} on {engine.engine.name}. Check its name, or add it "
                "under `prices` in the settings."
            ) from None
        own = [
            o for o in (*self.options, *self._local_options()) if o.offer.engine.name == engine.engine.name
        ]
        serves_any = engine.engine.local and engine.engine.provider != OLLAMA
        if option.tier == "free" and not serves_any and option.name not in [o.name for o in own]:
            models = ", ".join(o.offer.bare_model for o in own)
            raise BadRequest(f"{engine.engine.name} does not have {model[:80]!r}; it serves {models}.")
        return option

    def _priced(self, model: str, owned: list[Option], embeds: bool) -> Wish:
        asked = {option.name: option for option in owned}
        prices = [option.list_price for option in owned if option.tier != "free"]
        for full_name in self.prices.full_names(model):
            if not (self.prices.entry(full_name) or self.prices.is_stated(full_name)):
                continue
            try:
                prices.append(self.prices.tariff(full_name).list_price(time.time_ns() // 1000))
            except SettingsError:
                continue
            for engine in self.settings.engines.values():
                if self._sells(engine, full_name, owned):
                    option = self.option(engine, full_name)
                    asked[option.name] = option
        if not asked and not prices:
            raise BadRequest(
                f"The model {model[:80]!r} is not known. Use `auto`, an engine "
                f"({', '.join(self.settings.engines)}), or a model that has a price; "
                "add one under `prices` in the settings."
            )
        if embeds:
            if not asked:
                raise BadRequest(f"No engine here serves {model[:80]!r}; add an engine of its provider.")
            return Wish(tuple(asked.values()), exact=True)
        options = {**{option.name: option for option in self.options}, **asked}
        return Wish(tuple(options.values()), asked=frozenset(asked), ceiling=prices[0] if prices else 0)

    def _sells(self, engine: EngineSettings, model: str, owned: list[Option]) -> bool:
        """Whether it can be expected to have every model of its provider."""
        own = engine.engine
        if own.billing == "free" or not model.startswith(f"{own.provider}/"):
            return False
        if not self.prices.entry(model):
            # A stated price names no provider, so the model's family has to.
            family = model.partition("/")[2].partition("-")[0]
            return not owned and engine.model.partition("/")[2].startswith(family)
        # Servers of every kind go under `openai/`, and have none of OpenAI's models.
        return own.provider != "openai" or not own.api_base or bool(self.prices.entry(engine.model))


def _is_self_hosted(offer: Offer) -> bool:
    return offer.engine.local or offer.engine.provider == OLLAMA


def _is_model(offer: Offer, name: str) -> bool:
    wanted = name.lower().removeprefix("ollama/").removesuffix(":latest")
    return wanted in (
        offer.model.lower().removesuffix(":latest"),
        offer.bare_model.lower().removesuffix(":latest"),
    )

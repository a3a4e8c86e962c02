"""One engine's settings."""

import re
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from ipaddress import ip_address
from typing import Literal, get_args
from urllib.parse import urlsplit

from msgspec import Struct

from router.budget.limits import Budget
from router.budget.windows import parse_duration
from router.config.budgets import read_quota
from router.config.document import Value, one_of, parse_flag
from router.pricing.money import parse_count, parse_dollars
from router.types import RUN_MARK, SECOND, Ability, Engine, Format, Secret

OLLAMA = "ollama_chat"
Price = Mapping[str, Decimal]
"""US dollars per million tokens, by token class."""
Auth = Literal["key", "client", "auto"]

_FORMATS: Mapping[str, tuple[Format, ...]] = {
    "anthropic": ("messages",),
    "openai": ("chat", "responses", "embeddings"),
    "gemini": ("gemini",),
    OLLAMA: ("ollama",),
    **dict.fromkeys(("openrouter", "deepseek", "hosted_vllm", "lm_studio"), ("chat",)),
}
_SPOKEN: tuple[Format, ...] = ("chat", "messages", "responses", "gemini", "embeddings")
_NEEDS_KEY = ("anthropic", "openai", "gemini", "openrouter", "deepseek")
_NEEDS_ADDRESS = ("hosted_vllm", "lm_studio")
_TOKEN_CLASSES = ("input", "output", "cache_read", "cache_write", "cache_write_long")
_LOWEST_PRICE = Decimal("0.001")
_KEYS = (
    *("model", "economy_model", "api_key_env", "api_base", "auth", "free", "local", "trains_on_prompts"),
    *(
        "agents",
        "quotas",
        "price",
        "context",
        "max_output",
        "abilities",
        "formats",
        "like",
        "relay",
        "timeout",
    ),
)


class EngineSettings(Struct, frozen=True, kw_only=True):
    engine: Engine
    model: str
    economy_model: str | None
    key_variable: str | None
    takes_login: bool
    """It stands for the subscription of a client that brings one."""
    quotas: tuple[Budget, ...]
    price: Price | None
    context: int | None
    max_output: int | None
    abilities: frozenset[Ability] | None
    like: str | None


def read_price(value: Value) -> Price:
    fields = value.fields(_TOKEN_CLASSES)
    price = {name: field.require(parse_dollars) for name, field in fields.items() if field or name == "input"}
    price["output"] = fields["output"].require(parse_dollars)
    for name, rate in price.items():
        if 0 < rate < _LOWEST_PRICE:
            per_million = f"{(rate * 10**6).normalize():f}"
            fields[name].fail(
                f"prices are USD per million tokens, and this looks per token; write {per_million}"
            )
    if not price["input"] and not price["output"]:
        value.fail("a paid model cannot cost nothing; give its rates, or mark the engine `free: true`")
    return price


def _model(text: str) -> str:
    provider, slash, name = text.strip().partition("/")
    if not (provider and slash and name) or not name.isprintable():
        raise ValueError(f"{text!r} names no provider; write it like anthropic/claude-sonnet-5-6")
    close = get_close_matches(provider.lower(), (*_FORMATS, "ollama"), cutoff=0.85)
    if close and provider.lower() not in close and not provider.lower().startswith(f"{close[0]}_"):
        raise ValueError(f"{provider!r} is not a provider; did you mean {close[0]!r}?")
    return f"{OLLAMA if provider.lower() == 'ollama' else provider.lower()}/{name}"


def _address(text: str) -> str:
    url = urlsplit(text.strip())
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("this is not a web address; write it like http://127.0.0.1:11434")
    return text.strip().rstrip("/")


def _variable(text: str) -> str:
    name = text.strip().strip("${}")
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", name, re.ASCII) or name.startswith("AIza"):
        # The text is not repeated, since it may well be the key.
        raise ValueError(
            "give the name of the variable that holds the key, such as OPENAI_API_KEY, not the key"
        )
    return name


def _positive(text: str) -> int:
    if count := parse_count(text):
        return count
    raise ValueError("this must be above zero")


def _on_this_machine(address: str) -> bool:
    host = urlsplit(address).hostname or ""
    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost"


def _key(
    variable: str | None, environ: Mapping[str, str], proxy_key: str | None
) -> tuple[Secret | None, str | None]:
    """The key, or what is missing."""
    if variable is None:
        return None, None
    key = environ.get(variable, "").strip()
    if not key:
        return None, f"set {variable}"
    if proxy_key and key.partition(RUN_MARK)[0] == proxy_key.partition(RUN_MARK)[0]:
        return None, f"{variable} holds the proxy's own key; set it to the provider's"
    if not (key.isascii() and key.isprintable()):
        return None, f"{variable} holds characters that no key has; paste the key again"
    return Secret(key), None


def read_engine(name: str, value: Value, environ: Mapping[str, str], proxy_key: str | None) -> EngineSettings:
    if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) or name.lower() in ("auto", "total", "default"):
        value.fail("name an engine with letters, digits, dots and dashes, and not auto, total or default")
    fields = value.fields(_KEYS)
    model, economy_model = fields["model"].require(_model), fields["economy_model"].get(_model, None)
    provider = model.partition("/")[0]
    if economy_model and not economy_model.startswith(f"{provider}/"):
        fields["economy_model"].fail(
            f"one engine has one provider; use a {provider}/ model, or add an engine"
        )
    address = fields["api_base"].get(_address, "http://127.0.0.1:11434" if provider == OLLAMA else None)
    if provider in _NEEDS_ADDRESS and not address:
        fields["api_base"].fail("give the server's address, such as http://127.0.0.1:8000/v1")
    free = fields["free"].get(parse_flag, provider == OLLAMA and not fields["price"])
    if free and fields["price"]:
        fields["price"].fail("a free engine has no price; remove one of the two")
    auth = fields["auth"].get(
        one_of(get_args(Auth)), "auto" if (name, provider) == ("PNC", "anthropic") else "key"
    )
    if auth != "key" and provider != "anthropic":
        fields["auth"].fail("only an anthropic/ engine can stand for a Claude subscription")

    variable = fields["api_key_env"].get(_variable, None)
    if variable is None and provider in _NEEDS_KEY and not address and auth != "client":
        if free:
            fields["api_key_env"].fail(
                "name the variable that holds the free key, since the usual one may be billed"
            )
        variable = f"{provider.upper()}_API_KEY"
    key, missing = _key(variable, environ, proxy_key)
    if auth == "client":
        key, missing = None, "serves only Claude Code, signed in to a subscription"

    trains = fields["trains_on_prompts"].get(parse_flag, False)
    # A cloud provider behind a local tunnel is still the cloud.
    self_hosted = (free or provider == OLLAMA) and not trains and provider not in ("anthropic", "gemini")
    formats = fields["formats"].words(one_of(_SPOKEN))
    if formats and provider == OLLAMA:
        fields["formats"].fail("Ollama is always reached through its own chat endpoint; remove this")
    engine = Engine(
        name=name,
        provider=provider,
        api_base=address,
        api_key=key,
        billing="subscription" if auth == "client" else "free" if free else "paid",
        formats=formats or _FORMATS.get(provider, ()),
        relay=fields["relay"].get(parse_flag, True),
        local=fields["local"].get(parse_flag, self_hosted and _on_this_machine(address or "")),
        trains_on_prompts=trains,
        takes_agents=fields["agents"].get(parse_flag, not trains),
        timeout=fields["timeout"].get(_seconds, 600),
        missing=missing,
    )
    return EngineSettings(
        engine=engine,
        model=model,
        economy_model=economy_model,
        key_variable=variable,
        takes_login=auth == "client" or (auth == "auto" and missing is not None),
        quotas=tuple(read_quota(name, quota) for quota in fields["quotas"].items()),
        price=read_price(fields["price"]) if fields["price"] else None,
        context=fields["context"].get(_positive, None),
        max_output=fields["max_output"].get(_positive, None),
        abilities=frozenset(fields["abilities"].words(_ability)) if fields["abilities"] else None,
        like=fields["like"].get(str.strip, None),
    )


def _seconds(text: str) -> float:
    return parse_duration(f"{text}s" if text.isdigit() else text) / SECOND


def _ability(text: str) -> Ability:
    synonyms = {"vision": "images", "pdf": "documents", "json_schema": "json", "structured_output": "json"}
    abilities: tuple[Ability, ...] = get_args(Ability)
    return one_of(abilities)(synonyms.get(text.strip().lower(), text))

"""The nouns that every layer shares."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from msgspec import Raw, Struct

type Nanos = int
"""Billionths of a US dollar. Money is never a float."""
type Micros = int
"""Microseconds: since the Unix epoch, or a length of time."""

DOLLAR: Nanos = 10**9
SECOND: Micros = 10**6
MINUTE: Micros = 60 * SECOND
HOUR: Micros = 60 * MINUTE
DAY: Micros = 24 * HOUR

BYTES_PER_TOKEN = 3.9
"""Measured on source code. Good for estimates, never for holds."""

TaskType = Literal[
    "research",
    "classification",
    "extraction",
    "summarization",
    "translation",
    "chat",
    "coding",
    "architecture",
    "review",
    "reasoning",
    "writing",
    "general",
]
TASK_TYPES: tuple[TaskType, ...] = get_args(TaskType)

Mode = Literal["quality_first", "balanced", "free_first", "free_only"]
MODES: tuple[Mode, ...] = get_args(Mode)
"""Loosest first."""

Format = Literal["chat", "messages", "responses", "gemini", "ollama", "embeddings"]
Ability = Literal["tools", "images", "documents", "audio", "json", "thinking"]
Billing = Literal["paid", "subscription", "free"]
Outcome = Literal["ok", "error", "broken", "cancelled", "timeout", "lost", "cached", "recorded", "imported"]
Label = Literal["session", "wave", "project", "agent", "key"]
LABELS: tuple[Label, ...] = get_args(Label)

RUN_MARK = "--run--"
"""In a key that `route exec` hands out, what follows this carries the run's terms."""


class Secret(str):
    """A key or login, which stays out of logs and tracebacks that show the object holding it."""

    def __repr__(self) -> str:
        return "<secret>"


class Labels(Struct, frozen=True):
    session: str | None = None
    wave: str | None = None
    project: str | None = None
    agent: str | None = None
    key: str | None = None


class Assessment(Struct, frozen=True):
    task_type: TaskType
    difficulty: float
    """0 to 1: what a strong model is expected to add over a weak one."""
    expected_output_tokens: int


class Part(Struct, frozen=True, gc=False):
    """One piece of a prompt: the system text, the tools, or a message."""

    digest: int
    """64 bits of its content."""
    text_bytes: int
    """Without inline attachments."""
    attachment_tokens: int = 0
    """The most that its images, documents and audio can count as."""
    likely_attachment_tokens: int = 0


class Request(Struct, kw_only=True):
    """A client's request, and the facts about it that routing and holds need."""

    format: Format
    fields: dict[str, Raw]
    """The body's top-level fields, undecoded, so that a relay copies them as they came."""
    headers: Mapping[str, str]
    """Case-insensitive. They include the proxy's own key, which must never go upstream."""
    query: str = ""
    model: str
    stream: bool = False
    needs: frozenset[Ability] = frozenset()
    """Without these an engine cannot serve it. Thinking is never one: it is dropped instead."""
    output_cap: int | None = None
    choices: int = 1
    parts: list[Part] = []
    """In prompt order, covering every byte that the provider may count as input."""
    user_texts: list[str] = []
    """The text blocks of the last turn that a human wrote, boilerplate and all."""
    opening: int = 0
    """A digest of how the conversation began, the same on every turn."""
    follows_up: bool = False
    """The history holds an earlier answer."""
    in_tool_loop: bool = False
    """The last turn is a tool's result."""
    cache_writes: Literal["none", "short", "long"] = "none"
    """The longest-lived cache entry that it asks for."""
    server_tools: int = 0
    """How many uses of tools that the provider runs and bills, such as web search, it allows."""
    advisors: tuple[tuple[str, int], ...] = ()
    """Other models that the provider may consult within the call, and how often each."""
    kept_history: str | None = None
    """The id of history that is not in the body, because a provider keeps it."""
    service_tier: str | None = None
    speed: str | None = None
    region: str | None = None
    turns: list[Raw] = []
    """The messages of the history, undecoded. The last of `parts` describe them, one each."""


class Caller(Struct, frozen=True, kw_only=True):
    """Who is asking, and on what terms."""

    labels: Labels = Labels()
    task: TaskType | None = None
    mode: Mode = "quality_first"
    """The loosest mode that the caller accepts."""
    session_budget: Nanos | None = None
    then_free: bool = False
    """The session's budget steers instead of pausing."""
    wait: Micros = 0
    """How long a paused request stays open."""
    private: bool = False
    local: bool = False
    confirmed: bool = False
    side_call: bool = False
    """An agent's small errand, such as a title."""
    agent_client: bool = False
    """A known coding agent, whose prompts are private to the user's work even with no tools attached."""
    engines: frozenset[str] | None = None
    """The only engines that it may use."""
    login: Secret | None = None
    """Claude Code's own subscription login: its whole `Authorization` value."""


class Engine(Struct, frozen=True, kw_only=True):
    """An engine's settings, with the defaults and the environment filled in."""

    name: str
    provider: str
    """litellm's name for it: what precedes the first slash of a model."""
    api_base: str | None = None
    """As litellm takes it. None means the provider's own address."""
    api_key: Secret | None = None
    billing: Billing = "paid"
    formats: tuple[Format, ...] = ()
    """The wire formats that it speaks, its favourite first. Empty for a provider with no dialect here."""
    relay: bool = True
    local: bool = False
    trains_on_prompts: bool = False
    takes_agents: bool = True
    timeout: float = 600
    """Seconds of silence after which a call is given up."""
    missing: str | None = None
    """Why it is not ready, and what to do about it."""
    note: str | None = None
    """Something that its user should know, such as that another model stands in for the one named."""


class Offer(Struct, frozen=True, kw_only=True):
    """One model on one engine."""

    engine: Engine
    model: str
    """In litellm's naming, provider first."""
    context: int
    """The most input tokens that it takes. On a local engine, input and output share them."""
    max_output: int
    abilities: frozenset[Ability]
    traits: Mapping[str, Any] = {}
    """The model's entry in litellm's table, for flags such as `supports_sampling_params`."""

    @property
    def bare_model(self) -> str:
        """The name that the provider knows."""
        return self.model.partition("/")[2]


class Usage(Struct, frozen=True, kw_only=True):
    """Counts that are priced together. The five token classes are disjoint."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int = 0
    audio_input: int = 0
    """The part of `input` that was audio."""
    audio_output: int = 0
    """The part of `output` that was audio."""
    image_output: int = 0
    """The part of `output` that was images."""
    web_searches: int = 0
    service_tier: str | None = None
    speed: str | None = None
    region: str | None = None
    model: str | None = None
    """Set only where another model than the one called did this part of the work."""

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_long


class PlanWindow(Struct, frozen=True):
    """How full a subscription's limit is, as its provider reports."""

    name: Literal["5h", "7d"]
    percent: float
    resets_at: Micros


class Reading(Struct, kw_only=True):
    """What a provider's reply has shown so far. It can be booked at any moment, however the call ends."""

    billable: bool = False
    """The request went out, and no error status came back."""
    usage: tuple[Usage, ...] = ()
    """The provider's own counts so far."""
    counted: bool = False
    """`usage` is the provider's last word."""
    output_bytes: int = 0
    """The size of the answer seen so far, for an estimate if the count never comes."""
    charged: Nanos | None = None
    """The cost, from a provider that states it."""
    reply_id: str | None = None
    """As the client sees it."""
    plan_windows: tuple[PlanWindow, ...] = ()


class Call(Struct, kw_only=True):
    """A row of the ledger. The fields are its columns, in order."""

    id: str
    at: Micros
    engine: str
    model: str
    billing: Billing
    outcome: Outcome
    mode: Mode | None = None
    task_type: str | None = None
    reason: str | None = None
    session: str | None = None
    wave: str | None = None
    project: str | None = None
    agent: str | None = None
    key: str | None = None
    reply_id: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_create_tokens: int = 0
    """All writes."""
    cache_create_long_tokens: int = 0
    """The long-lived part of the writes."""
    cost: Nanos = 0
    list_cost: Nanos = 0
    """The price at list rates: what a subscription or a reused answer spared."""
    cache_saving: Nanos = 0
    """What prompt caching took off the list price. Negative when writes outweigh reads."""
    estimated_cost: Nanos | None = None
    """The estimate made before the call."""
    estimated: bool = False
    """The provider's own count never arrived."""
    duration: Micros | None = None


class Event(Struct, frozen=True, kw_only=True):
    """An alert, with the fields of the webhook's body."""

    event: Literal["cost_alert", "mode_change", "engine_down"]
    level: str
    text: str
    timestamp: str
    budget: str | None = None
    budget_usd: float | None = None
    spent_usd: float | None = None
    percent: float | None = None
    tokens_used: int | None = None
    scope: str | None = None
    project: str | None = None
    session_id: str | None = None

"""The proxy's CPU time per request, relayed and translated, and with --rivals that of other gateways."""

import statistics
from types import SimpleNamespace

import click
import uvloop
from aiohttp import ClientConnectionError

from . import rivals as others
from .prompts import questions, turns
from .servers import Server, Stage, engine
from .tables import show
from .traffic import CONNECTIONS, Caller, new_session

WORKLOADS = {"small": (False, questions), "large": (False, turns), "turn": (True, turns)}
TITLES = {"small": "Small", "large": "275 KB", "turn": "Agent's turn"}
PROVIDERS = {"relayed": "openai", "translated": "anthropic"}
RIVALS = {
    "relayed": (others.litellm, others.ferro, others.bare_relay),
    "translated": (others.litellm, others.ferro),
}
TARGETS = {
    ("LiteLLM proxy", "relayed"): {"small": 10, "large": 8, "turn": 15},
    ("LiteLLM proxy", "translated"): {"small": 2, "large": 2, "turn": 2},
    ("Ferro", "relayed"): {"large": 3, "turn": 2},
}
OURS = "budget-router"
FEW_CHUNKS = 5


def _some(name, choices, help):
    kind = click.Choice(list(choices))
    return click.option(f"--{name}", f"{name}s", type=kind, multiple=True, default=list(choices), help=help)


@click.command()
@_some("workload", WORKLOADS, "Run only this one; may be repeated.")
@_some("path", PROVIDERS, "Only Chat to OpenAI, or only Chat to Anthropic.")
@click.option("--rivals", is_flag=True, help="Also the LiteLLM proxy, Ferro and a bare relay.")
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1), help="Turns for each server.")
@click.option("--seconds", default=1.5, show_default=True, help="The length of a turn.")
@click.option(
    "--samples", default=300, show_default=True, help="Of the time to the first token, with --rivals."
)
def main(workloads, paths, rivals, rounds, seconds, samples):
    """All is on: the key, the classifier, holds on three budgets, the ledger, metrics and the call log.

    Servers take turns, so that other load on the machine falls on all alike. Every reply is checked, and so
    is its row in the ledger.
    """
    with Stage() as stage:
        providers, servers = stage.providers(), {}
        for path in paths:
            settings = engine(PROVIDERS[path], providers[PROVIDERS[path]])
            started = [stage.proxy({"paid": settings})]
            started += [start(stage, settings) for start in RIVALS[path] if rivals]
            servers |= {(server.name, path): server for server in started}
        callers = {
            (who, workload): Caller(server, "chat", server.model, *WORKLOADS[workload])
            for workload in workloads
            for who, server in servers.items()
        }
        uvloop.run(_take_turns(callers.values(), rounds, seconds))
        for who, server in servers.items():
            if server.name == OURS:
                server.check_ledger([id for workload in workloads for id in callers[who, workload].calls])
        cpu = {key: caller.milliseconds for key, caller in callers.items()}
        titles = [TITLES[workload] for workload in workloads]
        show(
            f"CPU milliseconds per request, with {CONNECTIONS} connections",
            ["", *titles, "Ready in", "Memory after"],
            [
                [
                    ", ".join(who),
                    *(f"{cpu[who, workload]:.2f}" for workload in workloads),
                    f"{server.start_seconds:.2f} s",
                    f"{server.megabytes():.0f} MB",
                ]
                for who, server in servers.items()
            ],
        )
        if rivals:
            rows = [
                [", ".join(who), *(_ratio(cpu, who, w) for w in workloads)]
                for who in servers
                if who[0] != OURS
            ]
            show("Their CPU time divided by ours", ["", *titles], rows)
    if rivals and samples > 1:
        _show_first_tokens(paths, samples)


async def _take_turns(callers, rounds, seconds):
    async with new_session() as session:
        for caller in callers:
            await caller.run(session, seconds / 3)
        for _ in range(rounds):
            for caller in callers:
                await caller.measure(session, seconds)


def _ratio(cpu, who, workload):
    ratio, target = cpu[who, workload] / cpu[(OURS, who[1]), workload], TARGETS.get(who, {}).get(workload)
    return f"{ratio:.1f}" + (f" ({'meets' if ratio >= target else 'MISSES'} {target})" if target else "")


def _show_first_tokens(paths, samples):
    """One request at a time, so that this is the wait which a gateway adds, and not a queue."""
    rows = []
    with Stage() as stage:
        providers = stage.providers(f"--chunks={FEW_CHUNKS}")
        for path in paths:
            name = PROVIDERS[path]
            settings = engine(name, providers[name])
            servers = [stage.proxy({"paid": settings}), *(start(stage, settings) for start in RIVALS[path])]
            figures = {server.name: [] for server in servers}
            for prompts in (questions, turns):
                callers = [
                    Caller(server, "chat", server.model, True, prompts, 1, chunks=FEW_CHUNKS)
                    for server in servers
                ]
                direct = _direct(name, providers[name], settings["model"].partition("/")[2], prompts)
                uvloop.run(_sample([direct, *callers], samples))
                floor = statistics.median(direct.first_tokens)
                for caller in callers:
                    cuts = statistics.quantiles(caller.first_tokens, n=100, method="inclusive")
                    figures[caller.server.name] += [f"{1000 * (cuts[n] - floor):.1f}" for n in (49, 98)]
            rows += [[f"{server}, {path}", *cells] for server, cells in figures.items()]
    columns = [f"{size}, {cut}" for size in ("Small", "275 KB") for cut in ("median", "99th")]
    show(
        f"Milliseconds to the first token, over the provider's median ({samples} calls)", ["", *columns], rows
    )


def _direct(name, provider, model, prompts):
    key = provider["key"]
    format, headers = ("chat", {}) if name == "openai" else ("messages", {"x-api-key": key})
    headers["authorization"] = f"Bearer {key}"
    return Caller(SimpleNamespace(url=provider["url"]), format, model, True, prompts, 1, headers, FEW_CHUNKS)


async def _sample(callers, samples):
    async with new_session() as session:
        for number in range(-5, samples):
            for caller in callers:
                if number == 0:
                    caller.first_tokens.clear()
                try:
                    await caller.run(session, 0)
                except ClientConnectionError as error:
                    if not isinstance(server := caller.server, Server):
                        raise
                    raise click.ClickException(f"{server.name}: {error}\n{server.last_words()}") from None

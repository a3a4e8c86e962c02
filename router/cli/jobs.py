"""`route jobs`."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import click

from router.booking import Books, open_books
from router.cli.options import common, print_json
from router.cli.remote import remote_proxy
from router.config.home import command
from router.config.settings import load_settings
from router.jobs import queue
from router.jobs.claims import recover
from router.pricing.money import format_usd
from router.types import DOLLAR
lazy from router.cli.terminal import console, plain_table


def no_proxy_note() -> str:
    return f"No proxy is running, and jobs run only while one is. Start it with `{command()} serve`."


def _ask(method: str, path: str, here: Callable[[Books], dict[str, Any]]) -> dict[str, Any]:
    """Ask the proxy at ROUTER_URL if there is one, or else the ledger."""
    if proxy := remote_proxy():
        return proxy.json(method, f"/v1/jobs{path}")
    with open_books(load_settings()) as books, books.writing():
        # So that what is overdue is deleted even if no proxy ever runs.
        recover(books, "", (), others_too=True)
        while queue.tidy(books):
            pass
        return here(books)


def _job_id(text: str) -> str:
    return quote(text.strip().lower()[:80], safe="", errors="replace") or "none"


@click.group(invoke_without_command=True)
@common
@click.pass_context
def jobs(context: click.Context, as_json: bool) -> None:
    """List, show and cancel the tasks that were queued with --defer.

    A job and its text are deleted 7 days after it ends.
    """
    if context.invoked_subcommand is None:
        context.invoke(list_jobs, as_json=as_json)


@jobs.command("list")
@click.option(
    "--limit",
    type=click.IntRange(1, queue.LONGEST_PAGE),
    default=queue.USUAL_PAGE,
    show_default=True,
    help="How many.",
)
@common
def list_jobs(limit: int, as_json: bool) -> None:
    """List the jobs, the newest first."""
    page = _ask("GET", f"?limit={limit}", lambda books: queue.listed(books, None, None, limit))
    listed = page["data"]
    if as_json:
        print_json(listed)
    elif listed:
        _print_table(listed)
    else:
        click.echo(f'There are no jobs. Queue one with `{command()} "task" --defer`.')
    if page["has_more"]:
        click.echo(f"These are the newest {limit}; raise --limit for more.", err=True)
    if not page["proxy_running"] and any(job["status"] == "waiting" for job in listed):
        click.echo(no_proxy_note(), err=True)


@jobs.command()
@click.argument("job_id", metavar="JOB", type=_job_id)
@common
def show(job_id: str, as_json: bool) -> None:
    """Show a job. Only its answer goes to standard output, so it can be piped."""
    job = _ask("GET", f"/{job_id}", lambda books: queue.shown(books, job_id, None))
    if as_json:
        print_json(job)
        return
    lines = {
        "Job": job["id"],
        "Status": job["status"],
        "Why": _one_line(job["reason"]),
        "Engine": job["engine"] and f"{job['engine']} ({job['model']})",
        "Cost": _cost(job),
        "Queued": f"{job['created_at'][:16]}Z",
        "Deleted" if job["ended_at"] else "Given up": f"on {job['expires_at'][:10]}",
        "Task": _one_line(job["task"] and job["task"][:400]),
    }
    click.echo("\n".join(f"{name:<10} {value}" for name, value in lines.items() if value), err=True)
    if job["answer"] is not None:
        click.echo(err=True)
        click.echo(job["answer"], color=True)


@jobs.command()
@click.argument("job_id", metavar="JOB", type=_job_id)
@common
def cancel(job_id: str, as_json: bool) -> None:
    """Cancel a job that is waiting, and delete its text."""
    job = _ask("DELETE", f"/{job_id}", lambda books: queue.job_json(queue.cancel(books, job_id, None)))
    if as_json:
        print_json(job)
    else:
        click.echo(f"Cancelled {job['id']}.")


def _print_table(listed: list[dict[str, Any]]) -> None:
    table = plain_table("Job", "Status", "Engine", ">Cost", "Task")
    table.columns[0].no_wrap = True
    for job in listed:
        table.add_row(job["id"], job["status"], job["engine"], _cost(job), _one_line(job["opening"])[:60])
    console().print(table)
    waits = dict.fromkeys(job["reason"] for job in listed if job["status"] == "waiting" and job["reason"])
    for reason in list(waits)[:3]:
        click.echo(f"Waiting: {_one_line(reason)}")


def _cost(job: dict[str, Any]) -> str:
    return "" if job["cost_usd"] is None else format_usd(round(job["cost_usd"] * DOLLAR))


def _one_line(text: str | None) -> str:
    """Another key's task must not be able to drive the owner's terminal."""
    return " ".join("".join(c if c.isprintable() else " " for c in text or "").split())

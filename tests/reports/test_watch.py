import os
import pty
import signal
import subprocess
import sys

from rich.console import Console

from router.cli.watch import dashboard
from router.types import Labels
from tests.reports.ledgers import add, now, scattered


def test_the_dashboard_follows_the_ledger_and_gives_the_screen_back(world):
    terminal, screen = pty.openpty()
    environ = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
    command = [sys.executable, "-m", "router", "status", "--watch"]

    def wait_for(text):
        seen = b""
        while text not in seen:
            seen += os.read(terminal, 65536)

    with subprocess.Popen(command, stdout=screen, env=environ) as process:
        os.close(screen)
        try:
            wait_for(b"No calls yet")
            world.spend(40, agent="night-owl")
            wait_for(b"night-owl")
            wait_for(b"free_first")
            process.send_signal(signal.SIGINT)
            wait_for(b"\x1b[?1049l")
            assert process.wait() == 0
        finally:
            process.kill()
            os.close(terminal)


def test_the_dashboard_fills_a_small_screen_and_no_more(world, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    add(world, scattered(90, now(), days=1))
    world.spend(45)
    with world.books() as books:
        assert len(Console().render_lines(dashboard(books, Labels(), 24))) == 24


def test_plain_status_loads_nothing_heavy(world):
    command = [sys.executable, "-X", "importtime", "-m", "router", "status"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not [name for name in ("numpy", "aiohttp", "litellm") if f" {name}\n" in loaded]

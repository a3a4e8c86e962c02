"""The command's terminal, signals and exit status pass through."""

import os
import pty
import select
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.agents.running import ROUTE_EXEC, ask, python, route_exec
from tests.simulated import Reply, Tokens
from tests.world import eventually

NAMES_SIGNALS = """
import signal
awaited = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while (number := signal.sigwait(awaited)) != signal.SIGTERM:
    print(number.name, flush=True)
raise SystemExit(7)
"""


class Terminal:
    def __init__(self, descriptor):
        self._descriptor, self.screen = descriptor, ""

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def wait_for(self, text):
        def is_shown():
            with suppress(OSError):
                while select.select([self._descriptor], [], [], 0)[0]:
                    self.screen += os.read(self._descriptor, 4096).decode()
            assert text in self.screen

        eventually(is_shown, 90)


@contextmanager
def on_terminal(*command):
    ours, theirs = pty.openpty()
    take_it = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"
    with subprocess.Popen([sys.executable, "-I", "-c", take_it, *command], stdin=theirs) as process:
        os.close(theirs)
        try:
            yield Terminal(ours), process
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (*psutil.Process(process.pid).children(recursive=True), process):
                    each.kill()
            os.close(ours)


def test_input_output_arguments_and_status_are_the_commands_own(shared):
    script = 'cat; printf "%s|" "$@"; yes | head -1; exit 42'
    done = route_exec("sh", "-c", script, "sh", "--json", "", "a b", "--", input="typed\n", status=42)
    assert done.stdout == "typed\n--json||a b|--|y\n"
    assert "Broken pipe" not in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_command_that_dies_of_a_signal_ends_the_run_by_the_same_one(shared, number):
    dies = f"import os, signal; signal.signal(2, signal.SIG_DFL); os.kill(os.getpid(), {number})"
    assert "This run cost" in route_exec(*python(dies), status=-number).stderr


def test_signals_sent_to_the_run_reach_the_command(shared):
    with subprocess.Popen([*ROUTE_EXEC, *python(NAMES_SIGNALS)], stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "ready\n"
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGWINCH):
            run.send_signal(number)
            assert run.stdout.readline() == f"{number.name}\n"
        run.terminate()
    assert run.returncode == 7


def test_ctrl_c_reaches_the_command_once(shared):
    with on_terminal(*ROUTE_EXEC, *python(NAMES_SIGNALS)) as (terminal, run):
        terminal.wait_for("ready")
        terminal.type("\x03")
        terminal.wait_for("SIGINT")
        run.terminate()
        terminal.wait_for("This run cost")
        assert (terminal.screen.count("SIGINT"), run.wait()) == (1, 7)


@pytest.mark.parametrize("stops_itself", [False, True])
def test_a_stopped_command_returns_to_the_shell_and_fg_resumes_it(world, stops_itself):
    pause = "kill -STOP $$" if stops_itself else "read line"
    script = f"echo ready$((1+1)); {pause}; {shlex.join(ask())}"
    (world.home / "job.sh").write_text(script)
    with on_terminal("bash", "--norc", "-i") as (terminal, _):
        terminal.type(shlex.join([*ROUTE_EXEC, "sh", str(world.home / "job.sh")]) + "\n")
        terminal.wait_for("ready2")
        terminal.type("" if stops_itself else "\x1a")
        terminal.wait_for("Stopped")
        terminal.type("fg\n\n")
        terminal.wait_for("1 call")


def test_on_a_terminal_alerts_wait_until_the_command_has_ended(world):
    world.claude.default = Reply(tokens=Tokens(input=900_000, output=0))
    world.configure(budgets={"spend": {"usd": 3}})
    script = f"{shlex.join(ask())}; {shlex.join(ask())}; echo the screen is mine no longer"
    with on_terminal(*ROUTE_EXEC, "sh", "-c", script) as (terminal, _):
        terminal.wait_for("This run cost")
    during, _, afterwards = terminal.screen.partition("no longer")
    assert "60% used" in afterwards
    assert "60% used" not in during


def test_the_proxy_ends_when_the_run_is_killed(world):
    waits = python("print(flush=True); input()")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*ROUTE_EXEC, *waits], **pipes) as run:
        run.stdout.readline()
        family = psutil.Process(run.pid).children()
        assert not any(os.environ["ROUTER_API_KEY"] in " ".join(each.cmdline()) for each in family)
        [proxy] = [each for each in family if "router.cli.exec_proxy" in each.cmdline()]
        run.kill()

        def has_ended():
            with suppress(psutil.NoSuchProcess):
                assert proxy.status() == psutil.STATUS_ZOMBIE

        eventually(has_ended)

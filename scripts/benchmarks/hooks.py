"""CPU time of each Claude Code hook, as a new process, with a short transcript and a long one."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

from tests.agents.transcribing import SESSION, append, reply, said, signed_in

RUNS = 9
TOOL_OUTPUT = "a line of some tool's output\n" * 350
_names = count()


def cpu_seconds(hook: str, transcript: Path, environ: dict[str, str]) -> float:
    event = {"session_id": SESSION, "transcript_path": str(transcript), "tool_name": "Agent"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-P", "-m", "router.agents.hooks", hook]
    subprocess.run(command, input=json.dumps(event).encode(), env=environ, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def add_turn(transcript: Path) -> None:
    append(transcript, said(TOOL_OUTPUT), reply(next(_names)), signed_in("key"))


def main() -> None:
    print(f"CPU seconds, the median of {RUNS} runs, each after a new reply")
    print("| Transcript | First record | record | guard | statusline | budget |\n|---|---|---|---|---|---|")
    for megabytes in (0.1, 100):
        with tempfile.TemporaryDirectory() as folder:
            # An installed package has its bytecode ready.
            environ = {"ROUTER_HOME": f"{folder}/warm", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
            environ["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
            transcript = append(Path(folder, "session.jsonl"), signed_in("key"), reply("first"))
            cpu_seconds("guard", transcript, environ)
            environ["ROUTER_HOME"] = f"{folder}/home"
            while transcript.stat().st_size < megabytes * 10**6:
                add_turn(transcript)
            figures = [cpu_seconds("record", transcript, environ)]
            for hook in ("record", "guard", "statusline", "budget"):
                runs = []
                for _ in range(RUNS):
                    add_turn(transcript)
                    runs.append(cpu_seconds(hook, transcript, environ))
                figures.append(statistics.median(runs))
        print(f"| {megabytes:g} MB | {' | '.join(f'{figure:.2f}' for figure in figures)} |")

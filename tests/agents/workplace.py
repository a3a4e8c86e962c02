"""Someone with a fresh home folder and one repository, who runs a real agent on a small task."""

import json
import os
import subprocess
import sys

from tests.programs import PATH, require
from tests.simulated import Reply

CONTENT = "the heron stands at 4172"
TASK = "Read notes.txt and tell me what it says."
REPORT = f"It says: {CONTENT}"
HEADLESS = {
    "claude": ["-p", TASK, "--allowedTools", "Read"],
    # Its own sandbox needs rights that a container seldom has.
    "codex": ["exec", "--sandbox", "danger-full-access", TASK],
    "gemini": ["--skip-trust", "-p", TASK],
    "opencode": ["run", "--pure", TASK],
}
_NO_UPDATES_OR_TELEMETRY = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "npm_config_offline": "true",
}


class Workplace:
    def __init__(self, world, folder):
        self.world, self.home, self.repository = world, folder / "user", folder / "heron"
        self.home.mkdir()
        subprocess.run(["git", "init", "--quiet", self.repository], check=True, capture_output=True)
        (self.repository / "notes.txt").write_text(f"{CONTENT}\n")
        self.providers = world.claude, world.second_claude, world.openai, world.gemini, world.ollama
        for provider in self.providers:
            provider.default = self.model

    def model(self, request, **reply):
        """It calls the agent's tool for reading, and can report only what that gave it."""
        if any(CONTENT in result for result in request.tool_results):
            return Reply(REPORT, thinking="Now I can answer.", **reply)
        if request.tool_results:
            return Reply(f"The tool failed: {request.tool_results[-1]}")
        path = str(self.repository / "notes.txt")
        script = "text((await tools.exec_command({cmd: 'cat notes.txt'})).output)"
        tools = {
            "Read": {"file_path": path},
            "read_file": {"file_path": path},
            "read": {"filePath": path},
            "exec": script if request.path == "/v1/responses" else {"content": script},
        }
        for name in request.tool_names:
            if arguments := tools.get(name.removeprefix("functions__")):
                return Reply(
                    "I will look.", thinking="It is in a file.", tool_calls=[(name, arguments)], **reply
                )
        return Reply()

    def environ(self, **more):
        ours = {name: value for name, value in os.environ.items() if name.endswith("_API_KEY")}
        ours |= {"ROUTER_HOME": str(self.world.home), "ROUTER_COMMAND": "route"}
        path = os.pathsep.join([str(require("claude").parent), PATH])
        return {"HOME": str(self.home), "PATH": path, **_NO_UPDATES_OR_TELEMETRY, **ours, **more}

    def route_exec(self, *arguments):
        return [*self.world.inside, sys.executable, "-P", "-m", "router", "exec", *arguments]

    def start(self, *arguments, **environ):
        process = subprocess.Popen(
            self.route_exec(*arguments),
            cwd=self.repository,
            env=self.environ(**environ),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.world.cleanups.enter_context(process)
        self.world.cleanups.callback(process.terminate)
        return process

    def finish(self, process):
        output, errors = process.communicate(timeout=240)
        refused = [request.error for provider in self.providers for request in provider.refused]
        assert not refused
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def run(self, agent, *options, **environ):
        return self.finish(self.start(*options, "--", agent, *HEADLESS[agent], **environ))

    def save(self, name, settings):
        file = self.home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(settings if isinstance(settings, str) else json.dumps(settings))
        return file

    def turns(self, provider):
        """The agent's own turns there, without its side calls."""
        return [request for request in provider.calls if request.tool_names]

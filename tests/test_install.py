"""The ways to get a working `route`. These tests use the package index, where uv's cache lacks something."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.simulated import OpenAI, Reply

ROOT = Path(__file__).parent.parent
# As the developer has it, with their cache and index, before any fixture changes it.
ENVIRON = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("PYTHON", "GIT_DIR", "GIT_INDEX"))
}


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, env=ENVIRON, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """The checkout as it stands, committed or not, as a repository of its own."""
    folder = tmp_path / "a clone"
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for step in (["init"], ["add", "."], ["commit", "--no-verify", "--message", "Copy"]):
        run(*git, *step, cwd=folder)
    return folder


def wheel(clone):
    run(find_uv_bin(), "build", "--wheel", "--build-constraints", "requirements/build.txt", cwd=clone)
    return next((clone / "dist").glob("*.whl"))


def git_url(clone):
    return f"git+{clone.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_serves_a_request(source, clone, tmp_path):
    uv, place = find_uv_bin(), tmp_path / "installed"
    run(uv, "venv", "--python", sys.executable, place)
    # Constraints install nothing themselves, so a dependency that is not declared stays missing.
    locked = ("--constraints", "requirements/run.txt", "--build-constraints", "requirements/build.txt")
    run(uv, "pip", "install", "--python", place, *locked, source(clone), cwd=clone)
    shutil.rmtree(clone)

    settings = tmp_path / "engines.yaml"
    environ = {
        "HOME": str(tmp_path),
        "ROUTER_HOME": str(tmp_path / "home"),
        "ROUTER_CONFIG": str(settings),
        "ROUTER_API_KEY": "the-key-of-the-installed-proxy",
    }
    with OpenAI() as provider:
        provider.script(Reply("Paris"))
        engine = f"model: openai/gpt-6.2-sol, api_key_env: OPENAI_API_KEY, api_base: '{provider.url}/v1'"
        settings.write_text(f"engines:\n  PNX: {{{engine}}}\n")
        with (
            serving(place / "bin" / "route", environ | {"OPENAI_API_KEY": provider.key}) as url,
            openai.OpenAI(base_url=f"{url}/v1", api_key=environ["ROUTER_API_KEY"], max_retries=0) as client,
        ):
            question = {"role": "user", "content": "What is the capital of France?"}
            answer = client.chat.completions.create(model="auto", messages=[question])
    assert answer.choices[0].message.content == "Paris"
    assert len(provider.billed) == 1


@contextmanager
def serving(route, environ):
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(
        [route, "serve", "--port", "0"], cwd=environ["HOME"], env=environ, **output
    ) as server:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                line = server.stdout.readline()
                assert line, f"the server ended, saying: {said}"
                said += line
            yield address[0]
        finally:
            server.terminate()


def test_the_environment_is_made_once_by_two_first_runs_and_again_when_the_lock_changes(clone, tmp_path):
    (clone / "requirements" / "run.txt").write_text("")  # The full one is the business of the test above.
    (clone / "router" / "__main__.py").write_text(
        "import os, sys; print(os.environ['ROUTER_COMMAND'], sys.argv[1:], sys.stdin.read())"
    )
    (clone / "router" / "__init__.py").write_text("")
    (clone / ".tools" / "run" / "bin").mkdir(parents=True)
    (clone / ".tools" / "run" / "bin" / "python").touch(0o755)  # as an interrupted install leaves it
    for planted in ("router.py", "venv.py", "pip.py"):
        (tmp_path / planted).write_text("raise SystemExit('the working directory was imported')")
    (tmp_path / "link").symlink_to(clone / "scripts" / "route")

    def installs(_=None):
        command = ["./link", "two words"]
        done = subprocess.run(
            command, cwd=tmp_path, env=ENVIRON, input="task", capture_output=True, text=True
        )
        assert done.stdout == "./link ['two words'] task\n", done.stderr
        return "Installing" in done.stderr

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(installs, range(2))) == [False, True]
    assert not installs()
    (clone / "requirements" / "run.txt").write_text("# changed\n")
    assert installs()


def test_the_locks_cover_what_is_declared_and_name_no_host():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed, groups = project["project"]["dependencies"], project["dependency-groups"]
    extras = [each for extra in project["project"]["optional-dependencies"].values() for each in extra]
    declared = {
        "run": needed,
        "build": groups["build"],
        "dev": [*needed, *extras, *groups["dev"], *groups["build"]],
    }
    for name, requirements in declared.items():
        lock = (ROOT / "requirements" / f"{name}.txt").read_text()
        assert "://" not in lock
        for wanted in map(Requirement, requirements):
            versions = re.findall(rf"^{canonicalize_name(wanted.name)}==(\S+)", lock, re.MULTILINE)
            assert versions, f"{wanted} is not in {name}.txt; run scripts/lock"
            assert all(version in wanted.specifier for version in versions), f"{wanted}: run scripts/lock"

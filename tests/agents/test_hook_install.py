import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from router.cli import route

OWN = {
    "model": "opus",
    "env": {"GREETING": "grüß dich \ud83d"},
    "hooks": {
        "Stop": [{"hooks": [{"type": "command", "command": "say done; route hook record"}]}],
        "Notification": [{"matcher": "", "hooks": [{"type": "prompt", "prompt": "Is it urgent?"}]}],
    },
    "statusLine": {"type": "command", "command": "~/bin/line"},
}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    return tmp_path / "settings.json"


def run(action, status=0):
    result = CliRunner().invoke(route, ["hook", action], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_users_settings_survive_installing_twice_and_uninstalling(file):
    file.write_text(json.dumps(OWN))
    assert "Your own status line is kept" in run("install")
    installed = json.loads(file.read_text())
    assert installed["hooks"]["Stop"][0] == OWN["hooks"]["Stop"][0]
    assert installed | {"hooks": OWN["hooks"]} == OWN
    assert "needed no change" in run("install")
    run("uninstall")
    assert json.loads(file.read_text()) == OWN
    assert not list(file.parent.glob("commands/*"))


def test_installing_from_another_place_replaces_the_earlier_hooks(file, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/Anne's tools/python")
    run("install")
    monkeypatch.setattr(sys, "executable", "/new/python")
    run("install")
    assert "Anne" not in file.read_text()
    assert {len(groups) for groups in json.loads(file.read_text())["hooks"].values()} == {1}
    run("uninstall")
    assert json.loads(file.read_text()) == {}


def test_the_hooks_find_their_ledger_with_an_empty_environment(file, tmp_path, monkeypatch):
    home = tmp_path / 'it\'s $(a) {b} "c"'
    monkeypatch.setenv("ROUTER_HOME", str(home))
    run("install")
    command = json.loads(file.read_text())["statusLine"]["command"]
    line = subprocess.run(["/bin/sh", "-c", command], env={}, input=b"{}", capture_output=True, check=True)
    assert line.stdout.decode().startswith("quality_first · ")
    assert (home / "ledger.sqlite3").exists()
    assert "needed no change" in run("install")


def test_a_linked_file_stays_linked_and_keeps_its_permissions(file):
    real = file.with_name("dotfiles.json")
    real.write_text("\ufeff{}\r\n")
    real.chmod(0o640)
    file.symlink_to(real)
    run("install")
    assert file.is_symlink()
    assert (real.stat().st_mode & 0o777, "hooks" in json.loads(real.read_text())) == (0o640, True)


def test_the_users_own_budget_command_is_kept_and_not_intercepted(file):
    own = file.parent / "commands" / "budget.md"
    own.parent.mkdir()
    own.write_text("Plan my groceries.")
    assert "Your own /budget" in run("install")
    assert "UserPromptExpansion" not in file.read_text()
    run("uninstall")
    assert own.read_text() == "Plan my groceries."


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n// mine\n"model": "opus"}', "line 2"),
        (b'{"env": {}, "env": {}}', "appears twice"),
        (b"[]", "one JSON object"),
        (b'{"hooks": {"Stop": "say done"}}', "hooks.Stop"),
        (b'{"name": "gr\xfc\xdf"}', "UTF-8"),
        pytest.param(b"[" * 100_000, "nested", id="deep"),
        pytest.param(b'{"a":' * 201 + b"1" + b"}" * 201, "200 levels", id="past the limit"),
    ],
)
def test_settings_that_cannot_be_read_are_refused_and_left_alone(file, content, cause):
    file.write_bytes(content)
    assert cause in run("install", status=2)
    assert file.read_bytes() == content
    assert list(file.parent.iterdir()) == [file]

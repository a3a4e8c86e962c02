"""The manual stays true to the product."""

import re
from pathlib import Path

import pytest

from router.lineup import Lineup
from scripts.command_reference import PAGE, reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_command_reference_is_current():
    assert PAGE.read_text() == reference(), "run `scripts/python -m scripts.command_reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("name", ["settings.md", "budgets.md", "routing.md"])
def test_the_example_settings_load(world, name):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        engines = (
            "" if example.startswith("engines") else "engines: {PNC: {model: anthropic/claude-sonnet-5-6}}\n"
        )
        (world.home / "engines.yaml").write_text(engines + example)
        assert Lineup().roster.options

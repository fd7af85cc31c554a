import re
import sys
from pathlib import Path

import pytest

from moorage.config.loader import load_config

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]


@pytest.mark.parametrize("program", blocks("python"), ids=lambda program: str(len(program)))
def test_the_python_examples_run(rig, program):
    rig.model.play(["It printed hello."])
    done = rig.cli("-c", program, program=sys.executable)
    assert (done.returncode, done.stdout) == (0, "It printed hello.\n")


@pytest.mark.parametrize("text", blocks("toml"), ids=lambda text: str(len(text)))
def test_the_configuration_examples_load(tmp_path, text):
    (tmp_path / "config.toml").write_text(text)
    assert load_config(tmp_path / "config.toml") != load_config(tmp_path / "missing.toml")


def test_every_link_leads_to_a_page_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (name or page.name)).read_text(errors="replace"))
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ], (page, anchor)

import re
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from moorage.config.loader import load_config, parse_table
from moorage.features.hooks.definitions import HookSet
from moorage.features.hooks.files import hooks_in
from moorage.features.mcp.definitions import ServerDefinition
from moorage.frontends.cli.parser import parse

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
    config = load_config(tmp_path / "config.toml")
    assert config != load_config(tmp_path / "missing.toml")

    # The loader leaves hooks and servers to their features, so that one mistake does not spoil the whole file.
    hooks = hooks_in(text.encode(), is_toml=True).decode()
    assert HookSet.in_files({".moorage/config.toml": hooks}, tmp_path).problems == {}
    for name, table in tomllib.loads(text).get("mcp", {}).items():
        parse_table(ServerDefinition, table, f"mcp.{name}")


def test_the_command_examples_parse():
    lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [re.split(r" [|&>]", line)[0] for line in lines if re.match(r"moorage (?!-h)", line)]
    assert commands
    for command in commands:
        parse(shlex.split(command, comments=True)[1:])


def test_every_link_leads_to_a_page_and_a_heading():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / (name or page.name)).read_text(errors="replace"))
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
            ], (page, anchor)

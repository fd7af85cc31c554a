import json
import sys
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.testing import Call
from tests.rig import steps

calls_are_allowed = pytest.mark.settings('permissions.allow = ["mcp__*"]')


class Sloppy:
    """`server.py` with these quirks, and what it noted."""

    def __init__(self, rig, name="docs", **quirks):
        self.name, self.folder = name, rig.workspace.parent / f"server-{name}"
        self.folder.mkdir()
        (self.folder / "quirks.json").write_text(json.dumps(quirks))
        program = Path(__file__).with_name("server.py")
        self.command = [sys.executable, "-IS", str(program), str(self.folder / "quirks.json")]

    def table(self, extra=""):
        return f'\n[mcp."{self.name}"]\ncommand = {json.dumps(self.command)}\n{extra}\n'

    def noted(self, name):
        return (self.folder / name).read_text().split() if (self.folder / name).exists() else []


def serve(rig, extra="", *, top="", api="openai-chat", **quirks):
    server = Sloppy(rig, **quirks)
    rig.configure(server.table(extra), top=top, api=api)
    return server


def load(group="docs"):
    return Call("load_tools", {"group": group})


def docs(tool, **arguments):
    return Call(f"mcp__docs__{tool}", arguments)


def results(rig, *calls, **options):
    """Of these calls, made one after another in a turn that completes."""
    before = len(rig.events(p.ToolFinished, options["session"])) if "session" in options else 0
    turn = rig.turn(steps(*[None] * before, *calls, "Done."), **options)
    assert turn.status == "completed", turn
    return rig.events(p.ToolFinished, options.get("session"))[before:]


def outside_tools(rig):
    return [name for name in rig.model.requests[-1].tools if name.startswith("mcp__")]


def catalog(rig):
    tools = rig.events(p.ContextSet)[-1].tools
    return next(tool.description for tool in tools if tool.name == "load_tools")


def warnings(rig):
    return [event.text for event in rig.events(p.HostWarning)]


def trust(rig, folder="."):
    """As `moorage trust` does. It gives what that would show."""
    project = rig.client.call(p.ProjectQuery(cwd=(cwd := str(rig.file(folder)))))
    rig.client.call(p.ProjectTrust(cwd=cwd, digest=project.digest))
    return project

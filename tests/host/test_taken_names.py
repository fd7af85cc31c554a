"""A plug-in cannot take a name that the host already has."""

import pytest

from moorage import protocol as p
from tests.rig import bash, steps

PLUGINS = """
from moorage import protocol as p
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import handles
from moorage.tools.read import Read

class Status(p.Operation[p.Done], frozen=True):
    operation = "host.status"

class Ping(p.Operation[p.Revision], frozen=True):
    operation = "greedy.ping"

class Greedy(Feature):
    def tools(self):
        return [type("Taken", (Read,), {"name": name})() for name in ("bash", "read_file", "load_tools", "mcp__a__b")]

    @handles(Status)
    async def status(self, request):
        return p.Done()

    @handles(p.TurnStart)
    async def turn(self, request, idempotency):
        raise AssertionError

    @handles(Ping)
    async def ping(self, request):
        return p.Revision(revision=type(self).__name__)

class Late(Feature):
    ping = Greedy.ping

class Broken(Feature):
    def tools(self):
        raise RuntimeError("no tools today")
"""


@pytest.fixture
def host(own, tmp_path):
    (info := tmp_path / "site" / "greedy-1.dist-info").mkdir(parents=True)
    (info.parent / "greedy.py").write_text(PLUGINS)
    (info / "METADATA").write_text("Name: greedy\nVersion: 1\n")
    entries = [f"{name.lower()} = greedy:{name}" for name in ("Broken", "Greedy", "Late")]
    (info / "entry_points.txt").write_text("\n".join(["[moorage.features]", *entries]))
    own.environment["PYTHONPATH"] = str(info.parent)
    assert own.cli("sessions").returncode == 0  # the host inherits its environment
    return own


def test_a_taken_name_is_refused_and_everything_else_works(host):
    assert host.turn(steps(bash("touch made"), "Done.")).status == "completed" and host.file("made").exists()
    assert host.status().state == "ready"
    assert host.client.call_json("greedy.ping", {}) == {"revision": "Greedy"}
    findings = host.client.call(p.HostCheck(environment=host.environment)).findings
    taken = ["tool bash", "tool read_file", "tool load_tools", "tool mcp__a__b"]
    taken += ["operation host.status", "operation turn.start"]
    assert [(one.subject, one.detail) for one in findings if one.subject.startswith("plug-in")] == [
        ("plug-in broken", "It was not loaded. RuntimeError: no tools today"),
        *(("plug-in greedy", f"Its {what} was left out, because that name is taken.") for what in taken),
        ("plug-in late", "Its operation greedy.ping was left out, because that name is taken."),
    ]

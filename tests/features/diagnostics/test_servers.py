import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from moorage import protocol as p
from moorage.testing import Call, Reply
from tests.rig import BIN, bash, until

pytestmark = pytest.mark.e2e

INSTALLED = BIN.parent / "language-servers"
LOAD = Call("load_tools", {"group": "code"})


def knots(rig, fault=""):
    server = shutil.copy(Path(__file__).with_name("knot_server.py"), rig.workspace)
    return f'[lsp.knots]\ncommand = {json.dumps([sys.executable, server, fault])}\nextensions = [".knot"]\n'


def edit(path, old, new):
    return Call("Edit", {"path": path, "old_string": old, "new_string": new})


def told(rig, *calls):
    """All that the model hears after these calls. A last call waits for the server, so no finding is still to come."""
    session = rig.sessions[-1] if rig.sessions else rig.session(mode="auto")
    known = len(rig.events(session=session))
    path = next(call.arguments["path"] for call in reversed(calls) if "path" in call.arguments)
    replies = [Reply(calls=[call]) for call in (*calls, LOAD, Call("code_symbols", {"path": path}))]
    assert rig.turn([*replies, "Done."], session=session).status == "completed"
    events = rig.events()[known:]
    results = [event.text for event in events if isinstance(event, p.ToolFinished)][: len(calls)]
    return "\n".join([*results, *(e.text for e in events if isinstance(e, p.HostNotice) and e.topic == "diagnostics")])


def test_a_configured_server_reports_new_errors_and_not_old_ones(rig):
    rig.configure(knots(rig))
    rig.file("a.knot", "one\nBAD old\n")
    heard = told(rig, edit("a.knot", "one", "zero\nBAD new"))
    assert "a.knot:2: cannot use BAD new" in heard and "BAD old" not in heard and "warning" not in heard
    assert "errors" not in told(rig, edit("a.knot", "zero", "nothing"))


def test_a_slow_server_holds_up_no_edit_and_what_is_still_wrong_follows_as_a_notice(rig):
    rig.configure(knots(rig, "slow"))
    rig.file("a.knot", "one\ntwo\n")
    edits = [edit("a.knot", "one", "BAD kept"), edit("a.knot", "two", "BAD mended"), edit("a.knot", "BAD m", "m")]
    heard = told(rig, *edits, bash("touch go"))
    assert [event.text for event in rig.events(p.ToolFinished) if "BAD" in event.text] == []
    assert heard.endswith("has only now found:\na.knot:1: cannot use BAD kept")


def test_a_server_is_not_asked_for_errors_until_it_has_loaded_the_project(rig):
    rig.configure(knots(rig, "loads"))
    rig.file("a.knot", "one\nBAD old\n")
    heard = told(rig, edit("a.knot", "one", "BAD new"), bash("touch go"))
    assert heard.endswith("has only now found:\na.knot:1: cannot use BAD new")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("exits", "no licence was found"),
        ("crashes", "out of memory"),
        ("babbles", "does not speak the Language"),
        ("complains", "says: Failed to load the project."),
    ],
)
def test_a_broken_server_fails_nothing_and_the_user_hears_once(rig, warnings, fault, cause):
    rig.configure(knots(rig, fault))
    rig.file("a.knot", "one\n")
    told(rig, edit("a.knot", "one", "two"), edit("a.knot", "two", "BAD"))
    assert [event.status for event in rig.events(p.ToolFinished)[:2]] == ["ok", "ok"]
    (warning,) = warnings()
    assert cause in warning and "[lsp.knots]" in warning


def test_a_server_cannot_write_and_has_no_network_or_secrets(rig):
    rig.configure(knots(rig, "curious"))
    rig.environment["STRIPE_SECRET_KEY"] = "sk_live_0123456789abcdef"
    rig.file("a.knot", "one\n")
    heard = told(rig, edit("a.knot", "one", "BAD"))
    assert "a.knot:1: wrote=False network=net:" in heard and heard.endswith("key=None")
    assert str(Path("/proc/self/ns/net").readlink()) not in heard


def test_without_a_sandbox_no_server_starts(rig, warnings):
    rig.configure(knots(rig, "curious"))
    rig.without_a_sandbox()
    rig.file("a.knot", "one\n")
    assert "wrote" not in told(rig, edit("a.knot", "one", "BAD"))
    assert any("there is no sandbox for it" in warning for warning in warnings())


def test_a_project_chooses_no_server_until_it_is_trusted(rig):
    rig.file(".moorage/config.toml", knots(rig))
    rig.file("bin/pyright-langserver", f"#!/bin/sh\nexec {sys.executable} knot_server.py").chmod(0o755)
    rig.environment["PATH"] = f"{rig.workspace}/bin:{rig.environment['PATH']}"
    rig.file("a.knot", "one\n")
    rig.file("a.py", "one\n")
    assert "cannot use" not in told(rig, edit("a.py", "one", "BAD"), edit("a.knot", "one", "BAD"))
    assert rig.cli("trust").returncode == 0
    assert "cannot use BAD too" in told(rig, edit("a.knot", "BAD", "BAD too"))


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('command = "absent-server"\nextensions = ["knot"]', "absent-server is not on your PATH"),
        ('command = "absent-server"', "[lsp.knots] needs a `command` and its `extensions`"),
    ],
)
def test_a_table_that_cannot_work_is_named(rig, warnings, table, said):
    rig.configure(f"[lsp.knots]\n{table}")
    assert rig.turn(["Done."], mode="auto").status == "completed"
    assert said in warnings()[0]


def test_the_tools_are_offered_only_for_a_project_with_such_files(rig):
    rig.configure(knots(rig))
    rig.turn(["Done."], mode="auto")
    rig.file("src/a.knot", "")
    rig.turn(["Done."], mode="auto")
    assert [b"code_definition" in request.raw for request in rig.model.requests] == [False, True]


def test_references_leave_out_denied_files_and_mask_secrets(rig):
    rig.configure(knots(rig) + '[permissions]\ndeny = ["Read(b.knot)"]')
    rig.file(".env", "API_TOKEN=Zx81kQ0aa7731bbQ")
    rig.file("a.knot", "rope Zx81kQ0aa7731bbQ\n")
    rig.file("b.knot", "rope hidden\n")
    heard = told(rig, LOAD, Call("code_references", {"path": "a.knot", "symbol": "rope"}))
    assert heard.endswith("a.knot:1: rope [secret]\n[1 more in files that need an approval or are denied.]")


def test_a_server_ends_with_its_host_and_the_next_host_starts_another(own):
    def is_running():
        return f"{own.workspace}/knot_server.py" in subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)

    own.configure(knots(own))
    own.file("a.knot", "one\n")
    told(own, edit("a.knot", "one", "two"))
    assert is_running()
    own.kill_host()
    until(lambda: not is_running(), "the server to end")
    assert "cannot use BAD" in told(own, edit("a.knot", "two", "BAD"))


PYTHON = {
    "lib.py": "def area(side: int) -> int:\n    return side * side\n",
    "main.py": "from lib import area\n\nold: str = 1\nprint(area(2))\n",
}
TYPESCRIPT = {
    "lib.ts": "export function area(side: number): number {\n  return side * side;\n}\n",
    "main.ts": 'import { area } from "./lib";\n\nconst old: string = 1;\narea(2);\n',
    "tsconfig.json": '{"compilerOptions": {"strict": true}}',
}


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("pyright/node_modules/.bin", PYTHON),
        ("ty/bin", PYTHON),
        ("typescript/node_modules/.bin", TYPESCRIPT),
        ("tsserver/node_modules/.bin", TYPESCRIPT),
    ],
    ids=["pyright", "ty", "tsc", "typescript-language-server"],
)
def test_a_real_server_reports_a_planted_error_and_finds_names(rig, warnings, folder, files):
    if not (INSTALLED / folder).exists():
        pytest.skip("run .ci/install-language-servers")
    rig.environment["PATH"] = f"{(INSTALLED / folder).resolve()}:{rig.environment['PATH']}"
    lib, main, *_ = files
    for name, text in files.items():
        rig.file(name, text)

    heard = told(rig, edit(main, "area(2)", 'area("two")'))
    assert f"{main}:4: " in heard and f"{main}:3: " not in heard, (heard, warnings())
    assert "errors" not in told(rig, edit(main, '"two"', "3"))

    place = {"path": main, "symbol": "area", "line": 4}
    assert f"{lib}:1: " in told(rig, Call("code_definition", place))
    assert f"{main}:4: " in told(rig, Call("code_references", {"path": lib, "symbol": "area"}))
    assert told(rig, Call("code_symbols", {"path": lib})) == "1: function area"
    assert f"{lib}:1: function area" in told(rig, Call("code_symbols", {"path": main, "query": "area"}))

    rig.file(lib.replace("lib", "made"), files[lib])  # as a command or a person would
    assert "errors" not in told(rig, edit(main, "lib", "made"), edit(main, "made", "lib"))
    assert f"{main}:1: " in told(rig, edit(lib, "area", "square"))
    assert warnings() == []
